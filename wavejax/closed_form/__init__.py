"""Models that compute fixed features, and solve for a classifier in closed form."""

from flax import linen as nn

from wavejax.closed_form.frozen_resnet import FrozenResNet18, FrozenResNet50
from wavejax.closed_form.model import CrossValidated, FixedModel, Pixels, RbfSvm
from wavejax.closed_form.scattering import RandomFilters, Scattering

__all__ = ["MODELS", "CrossValidated", "FixedModel", "RbfSvm"]

MODELS: dict[str, type[nn.Module]] = {
    "scattering": Scattering,
    "random_filters": RandomFilters,
    "frozen_resnet18": FrozenResNet18,
    "frozen_resnet50": FrozenResNet50,
    "pixels": Pixels,
    "rbf_svm": RbfSvm,
}
