"""The networks by name, and the user's code that `config.model` refers to."""

from flax import linen as nn

from wavejax.models import (
    ckm,
    convnext,
    gain,
    hybrid,
    imagenet,
    invariant,
    resnet,
    restoration,
    whitened,
)
from wavejax.models.base import HEAD
from wavejax.models.user_code import (
    Code,
    compute_code_fingerprint,
    format_model_name,
    is_built_in,
    load_user_code,
)

__all__ = [
    "HEAD",
    "MODELS",
    "Code",
    "compute_code_fingerprint",
    "format_model_name",
    "is_built_in",
    "load_user_code",
]

MODELS: dict[str, type[nn.Module]] = {
    "hybrid_mnist": hybrid.HybridMnist,
    "hybrid_cifar10": hybrid.HybridCifar,
    "hybrid_svhn": hybrid.HybridSvhn,
    "hybrid_kdef": hybrid.HybridKdef,
    "resnet": resnet.ResNet,
    "resnet18": imagenet.ResNet18,
    "resnet50": imagenet.ResNet50,
    "convnext": convnext.ConvNeXt,
    **restoration.MODELS,
    "whitened_cnn": whitened.WhitenedCnn,
    "scatnet_a": invariant.ScatNetA,
    "scatnet_b": invariant.ScatNetB,
    "scatnet_c": invariant.ScatNetC,
    "scatnet_d": invariant.ScatNetD,
    "vgg": invariant.Vgg,
    "small_conv": invariant.SmallConv,
    "small_invariant": invariant.SmallInvariant,
    "gain": gain.GainNetwork,
    "ckm": ckm.KernelMapping,
    "convmlp": ckm.ConvMlp,
}
