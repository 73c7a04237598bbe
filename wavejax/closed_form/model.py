"""The Flax modules that apply fixed features and a fitted classifier."""

from typing import Annotated, Any, Literal

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from wavejax.closed_form.base import Classifier, TunableClassifier
from wavejax.closed_form.gaussian import Gaussian
from wavejax.closed_form.ridge import KernelRidge, Ridge
from wavejax.closed_form.svm import Svm
from wavejax.errors import InputError
from wavejax.models.base import HEAD, flatten_examples
from wavejax.ranges import Range

type Variables = dict[str, Any]

TUNABLE_CLASSIFIERS: dict[str, TunableClassifier] = {
    "ridge": Ridge(),
    "kernel_ridge": KernelRidge(),
    "gaussian": Gaussian(),
}
_ABSENT_CLASS_MARGIN = 10  # A class without training images scores this far below all others.


class Head(nn.Module):
    """A fitted classifier, with its scores calibrated and in the order of the class names."""

    classifier: Classifier

    def __call__(self, x: Array) -> Array:
        params = self.variables["params"]
        scores = params["gain"] * self.classifier.predict(params, x) + params["bias"]
        absent_score = scores.min(-1, keepdims=True) - _ABSENT_CLASS_MARGIN
        return jnp.concatenate([scores, absent_score], -1)[:, params["columns"].astype(jnp.int32)]


class FixedModel(nn.Module):
    """Fixed features, centred and scaled, then a classifier.

    The shapes of its variables depend on the training images, so `ModelFitter` creates them, and
    `init` does not.
    """

    classes: int

    def extract_features(self, x: Array) -> Array:
        """Returns the features of normalised `(N, H, W, C)` images, with channels last."""
        return x

    @nn.nowrap
    def create_constants(self, seed: int, shape: tuple[int, ...], is_gray: bool) -> Variables:
        """Returns the variables that `extract_features` needs for images of `shape`."""
        return {"params": {}}

    @nn.nowrap
    def get_classifier(self) -> Classifier:
        """Returns the classifier of the head."""
        raise NotImplementedError

    def standardize(self, features: Array) -> Array:
        """Returns the classifier's `(N, D)` input. For ridge regression, rows have unit length."""
        params = self.variables["params"]
        x = flatten_examples((features - params["mean"]) * params["scale"])
        if isinstance(self.get_classifier(), Ridge):
            x /= jnp.sqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)
        return x

    @nn.compact
    def classify(self, features: Array) -> Array:
        """Returns the model's outputs, given the result of `extract_features`."""
        return Head(self.get_classifier(), name=HEAD)(self.standardize(features))

    def __call__(self, x: Array, train: bool = False) -> Array:
        if self.is_initializing():
            raise InputError(
                "This model is fitted in closed form, so its layers and size depend on the "
                "training images. Train it, and see `parameters` in its result.json."
            )
        return self.classify(self.extract_features(x))


class RbfSvm(FixedModel):
    """An SVM with an RBF kernel on the pixels. `config.svm` holds its settings."""

    @nn.nowrap
    def get_classifier(self) -> Classifier:
        return Svm()


class CrossValidated(FixedModel):
    """Fixed features, with a classifier whose settings are selected by cross-validation.

    Attributes:
      classifier: Ridge regression, kernel ridge regression, or a Gaussian for each class.
      copies: The number of randomly augmented copies of each training image, in addition to the
        mirror image of `augment.flip`.
      landmarks: The maximum number of feature vectors in memory, copies included.
    """

    classifier: Literal["ridge", "kernel_ridge", "gaussian"] = "kernel_ridge"
    copies: Annotated[int, Range(0, 1000)] = 2
    landmarks: Annotated[int, Range(4, 50_000)] = 4096

    @nn.nowrap
    def get_classifier(self) -> TunableClassifier:
        return TUNABLE_CLASSIFIERS[self.classifier]

    @nn.nowrap
    def compute_scales(self, deviations: np.ndarray, constants: Variables) -> np.ndarray:
        """Returns the factor of each channel, given its standard deviation in the training set."""
        return np.full_like(deviations, np.mean(deviations**2) ** -0.5)


class Pixels(CrossValidated):
    """The pixels as features."""
