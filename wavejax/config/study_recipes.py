"""The bundled studies, `--config studies/NAME`, with the test accuracies that were published."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

type Variants = dict[str, dict[str, Any]]


class StudyRecipe(NamedTuple):
    """One bundled study.

    Attributes:
      config_name: The bundled config that it starts from.
      variants: The fields that each variant changes, by label.
      percentages: Each variant's published test accuracy, or `-` where the source gives none.
      overrides: The fields that all variants change.
    """

    config_name: str
    variants: Variants
    percentages: str = ""
    overrides: Mapping[str, Any] = MappingProxyType({})

    @property
    def accuracies(self) -> dict[str, float]:
        """The published test accuracies, from 0 to 1, by label."""
        pairs = zip(self.variants, self.percentages.split(), strict=bool(self.percentages))
        return {label: round(float(text) / 100, 6) for label, text in pairs if text != "-"}


def _make_swap_variants(model: str, prefix: str, swaps: str, fields: Mapping[str, Any]) -> Variants:
    """Returns a reference network, and that network with each set of layers in `swaps` swapped."""
    labels = {"reference": ""} | {prefix + swap: swap for swap in swaps.split()}
    return {label: {"model.name": model, "model.swap": s, **fields} for label, s in labels.items()}


def _make_gain_variants(prefix: str, activation: str, deepest: str = "123") -> Variants:
    fields = {"model.activation": activation, "train.no_decay": ("gains_*",)}
    return _make_swap_variants("gain", prefix, f"1 2 3 12 23 {deepest}", fields)


def _make_sgd_fields(rate: float, momentum: float, decay: float) -> dict[str, float]:
    return {"train.learning_rate": rate, "train.momentum": momentum, "train.weight_decay": decay}


# Table 2 of the pooling paper. Its Lift.2 scores as published only with `lift`'s activation.
_POOLS = {
    pool: {"model.pool": pool}
    for pool in (
        *("avg", "max", "mixed", "stochastic", "lift"),
        *("lift+avg", "lift+max", "lift+mixed", "lift+stochastic", "lift2_leaky"),
    )
}

# The last variant has as many parameters as the first. No source gives accuracies for these.
_FAST_POOLS: Variants = {
    **{pool: {"model.pool": pool} for pool in ("lift+max", "max", "avg+max", "lift2", "blur")},
    "max (width 1.273)": {"model.pool": "max", "model.width": 1.273},
}

# The thesis's MNIST tables, each network with the optimiser settings that it was given.
_CONV = {"model.name": "small_conv"}
_SMALL_NETWORKS: Variants = {
    "conv": {**_CONV, **_make_sgd_fields(0.1, 0.5, 1e-5)},
    "invariant": _make_sgd_fields(0.032, 0.9, 3.2e-5),
    "impulse": {"model.mixing": "impulse", **_make_sgd_fields(0.32, 0.5, 1e-4)},
    "smooth": {"model.mixing": "smooth", **_make_sgd_fields(1.0, 0.0, 1e-5)},
    "random": {"model.mixing": "random", **_make_sgd_fields(1.0, 0.9, 1e-5)},
    "dct": {"model.mixing": "dct", **_make_sgd_fields(1.0, 0.0, 1e-5)},
    "full": {"model.mixing": "full", **_make_sgd_fields(0.1, 0.5, 1e-4)},
    "conv 5x5": {
        **_CONV,
        "model.kernel_size": 5,
        "model.widths": (10, 100),
        **_make_sgd_fields(0.32, 0.5, 1e-5),
    },
}

# Figures 5.2 and 5.3 of the thesis. The accuracies are read off the lengths of their bars.
_INVARIANT = _make_swap_variants("vgg", "inv", "A B C D E F AB BC CD DE AC BD CE", {})

# Tables 5.8 and 5.9 of the thesis.
_SCATNETS = {f"ScatNet {name.upper()}": {"model.name": f"scatnet_{name}"} for name in "abcd"}

# The thesis's chapter 6, with a ReLU on the pixels or an activation on the wavelet coefficients.
_GAIN = _make_gain_variants("gain", "none")
_DEEP_GAIN = _make_gain_variants("gain", "none", "1234")
_WAVE = _make_gain_variants("wave", "magnitude_relu")

# LC-CKMSVM and its baselines. Some accuracies follow from differences that its text states.
_PLAIN = {"model.cross": False, "model.separable": False}
_UNSET = dict.fromkeys(("model.widths", "model.separable_widths", "model.kernel_size"))
_KERNEL_MAPPINGS: Variants = {
    "LC-CKMSVM": {},
    "C-CKMSVM": {"model.separable": False},
    "CKMSVM": _PLAIN,
    "CNN": {**_PLAIN, "train.loss": "softmax"},
    "ConvMLP": {**_UNSET, "model.name": "convmlp", "train.loss": "softmax"},
    "RBF SVM": {**_UNSET, "model.name": "rbf_svm"},
}

STUDY_RECIPES = {
    "studies/mnist_pools": StudyRecipe(
        "mnist_liftmax", _POOLS, "98.7 99.2 99.1 98.2 99.2 99.3 99.4 99.0 99.1 99.1"
    ),
    "studies/cifar10_pools": StudyRecipe(
        "cifar10_liftmax", _POOLS, "74.7 73.7 71.1 72.5 74.7 74.8 74.9 73.5 74.0 74.5"
    ),
    "studies/svhn_pools": StudyRecipe(
        "svhn_liftmax", _POOLS, "88.2 87.9 87.3 87.8 88.0 88.1 88.1 88.0 87.9 87.7"
    ),
    # The paper's split is random, so the same people occur in all of its splits.
    "studies/kdef_pools": StudyRecipe(
        "kdef_liftmax",
        _POOLS,
        "76.3 75.4 70.9 71.7 74.1 76.3 76.4 73.9 74.0 73.9",
        {"data.split": "random"},
    ),
    "studies/cifar10_fast_pools": StudyRecipe("cifar10_fast", _FAST_POOLS),
    "studies/mnist_invariant": StudyRecipe(
        "mnist_invariant", _SMALL_NETWORKS, "97.3 96.6 97.9 97.7 95.8 98.1 99.0 98.7"
    ),
    "studies/cifar10_invariant": StudyRecipe(
        "cifar10_scatnet_b",
        _INVARIANT,
        "92.6 92.1 93.3 93.5 92.7 91.7 92.2 92.1 92.0 92.5 90.3 92.1 92.7 91.4",
    ),
    "studies/cifar100_invariant": StudyRecipe(
        "cifar100_scatnet_b",
        _INVARIANT,
        "72.1 71.4 73.4 73.8 72.5 71.1 70.4 71.1 71.3 72.1 70.2 71.7 73.0 70.9",
    ),
    "studies/tiny_imagenet_invariant": StudyRecipe(
        "tiny_imagenet_scatnet_b",
        _INVARIANT,
        "59.3 60.0 61.3 61.7 61.5 60.7 59.8 58.9 59.6 60.7 58.9 59.4 61.4 61.2",
    ),
    "studies/cifar10_scatnets": StudyRecipe("cifar10_scatnet_b", _SCATNETS, "89.5 91.5 92.6 93.3"),
    "studies/cifar100_scatnets": StudyRecipe(
        "cifar100_scatnet_b", _SCATNETS, "68.2 70.5 72.7 73.6"
    ),
    "studies/tiny_imagenet_scatnets": StudyRecipe(
        "tiny_imagenet_scatnet_b", _SCATNETS, "58.1 60.3 62.1 62.6"
    ),
    "studies/cifar10_gain": StudyRecipe(
        "cifar10_scatnet_b", _GAIN, "89.4 88.7 88.9 88.6 88.1 88.3 87.6"
    ),
    "studies/cifar100_gain": StudyRecipe(
        "cifar100_scatnet_b", _GAIN, "65.4 65.0 64.4 64.1 63.9 63.7 62.9"
    ),
    "studies/tiny_imagenet_gain": StudyRecipe(
        "tiny_imagenet_scatnet_b", _DEEP_GAIN, "54.2 53.6 53.3 54.0 52.8 53.1 52.7"
    ),
    "studies/cifar100_wave": StudyRecipe(
        "cifar100_scatnet_b", _WAVE, "65.4 66.5 61.8 63.2 66.4 60.1 65.3"
    ),
    "studies/emnist_lcckmsvm": StudyRecipe(
        "emnist_lcckmsvm", _KERNEL_MAPPINGS, "93.30 - 92.96 93.16 93.10 70.05"
    ),
    "studies/kmnist_lcckmsvm": StudyRecipe(
        "kmnist_lcckmsvm", _KERNEL_MAPPINGS, "94.30 - 93.63 93.54 93.71 72.73"
    ),
    "studies/svhn_lcckmsvm": StudyRecipe(
        "svhn_lcckmsvm", _KERNEL_MAPPINGS, "88.80 - 87.86 88.46 88.19 32.71"
    ),
    "studies/lfw_lcckmsvm": StudyRecipe(
        "lfw_lcckmsvm", _KERNEL_MAPPINGS, "91.66 - - - 89.93 84.27"
    ),
    "studies/feret_lcckmsvm": StudyRecipe(
        "feret_lcckmsvm", _KERNEL_MAPPINGS, "81.49 - - - 79.56 76.39"
    ),
    "studies/celeba_lcckmsvm": StudyRecipe(
        "celeba_lcckmsvm", _KERNEL_MAPPINGS, "96.90 - - - 97.00 91.89"
    ),
}
