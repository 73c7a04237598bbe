"""ResNet-18 and ResNet-50 (He et al. 2016) as timm builds them, with its pretrained weights."""

import functools
import logging
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import traverse_util
from jax import Array

from wavejax.errors import InputError, check_choice
from wavejax.models import weights
from wavejax.models.base import HEAD, PooledNetwork, UnusedSettings, apply_batch_norm
from wavejax.nn import Conv, Pool
from wavejax.pooling.registry import split_combination
from wavejax.transforms import core
from wavejax.transforms.polyphase import split_polyphase

log = logging.getLogger(__name__)

type Variables = Mapping[str, Any]

_BACKBONE_LAYER = re.compile(r"(layer\d_\d_)?(conv|bn|downsample_)\d")
_TORCH_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
_IMAGENET_STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_KERNEL_INIT = nn.initializers.variance_scaling(2, "fan_out", "normal")


class ImageNetResNet(PooledNetwork):
    """A ResNet that downsamples five times. Its layers have timm's names, with `_` for `.`.

    A pool that increases the channel count is followed by a 1x1 convolution that restores it. That
    convolution initially selects the channels of `max`, or else the first ones. With `lift+max` the
    network therefore starts as exactly the pretrained one.

    Attributes:
      pretrained: A Hugging Face name, or a local `.safetensors` file. Empty for random weights.
      frozen: Whether only the head and the pools are trained, with fixed batch statistics.
      pool: Replaces the 3x3 max pool after the first convolution. There, `max` is that 3x3 pool.
      pool_at: `"max"` replaces nothing else. `"blocks"` also replaces the strides of the residual
        blocks, and `"all"` that of the first convolution too.
      shared_phase: Whether a shortcut's `polyphase` pool takes the phase of the main branch, as in
        Chaman and Dokmanić 2021, which makes their sum shift-equivariant.
    """

    pretrained: str = ""
    frozen: bool = False
    pool_at: Literal["max", "blocks", "all"] = "max"
    shared_phase: bool = True

    architecture: ClassVar[str]
    depths: ClassVar[tuple[int, ...]]
    block: ClassVar[tuple[tuple[int, int], ...]]
    """Each convolution's kernel size, and its output channels as a multiple of the stage's."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        return nn.Dense(self.classes, name=HEAD)(self.features(x, train))

    @nn.compact
    def features(self, x: Array, train: bool = False) -> Array:
        """Returns the head's input for normalised `(N, H, W, 3)` images."""
        check_choice("model.pool_at", self.pool_at, ("max", "blocks", "all"))
        if self.pretrained and self.width != 1:
            raise InputError("Pretrained weights need model.width=1, or set model.pretrained=''.")
        if x.shape[-1] == 1:
            x = jnp.concatenate([x] * 3, -1)
        stride = 1 if self.pool_at == "all" else 2
        x = nn.relu(self._convolve(x, self.scale_channels(64), 7, stride, train, "conv1", "bn1"))
        x = self._downsample(x, train, "stem") if stride == 1 else x
        x = self._downsample(x, train, "max")
        for stage, depth in enumerate(self.depths):
            channels = self.scale_channels(64 * 2**stage)
            for index in range(depth):
                name = f"layer{stage + 1}_{index}"
                x = self._apply_block(x, channels, stage > 0 and index == 0, train, name)
        return x.mean((1, 2))

    @nn.nowrap
    def is_frozen(self, path: tuple[str, ...]) -> bool:
        """Returns whether training leaves the parameter at `path` unchanged."""
        return self.frozen and bool(_BACKBONE_LAYER.fullmatch(path[0]))

    @nn.nowrap
    def idle_settings(self) -> UnusedSettings:
        unused = super().idle_settings()
        if self.pool_at == "max":
            unused["shared_phase"] = ("pool_at", "with model.pool_at=max")
        elif "polyphase" not in split_combination(self.pool):
            unused["shared_phase"] = ("pool", "unless model.pool has polyphase")
        return unused

    @nn.nowrap
    def normalisation(self) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        """Returns the weights' mean and divisor of each channel, for pixels from 0 to 255."""
        if not self.pretrained:
            return None
        if not (statistics := weights.read_statistics(self.pretrained, self.architecture)):
            log.warning(
                "%s has no config.json beside it, so pixels are normalised with ImageNet's mean "
                "and standard deviation.",
                self.pretrained,
            )
        mean, std = statistics or _IMAGENET_STATISTICS
        return tuple(255 * value for value in mean), tuple(255 * value for value in std)

    @nn.nowrap
    def pretrained_variables(self, variables: Variables) -> Variables:
        """Returns `variables` with the pretrained backbone, and the same head and pools."""
        if not self.pretrained:
            return variables
        weights.read_statistics(self.pretrained, self.architecture)
        return _copy_tensors(self, variables, weights.read_tensors(self.pretrained), False)

    @nn.nowrap
    def _convolve(
        self, x: Array, channels: int, size: int, stride: int, train: bool, name: str, norm: str
    ) -> Array:
        options: dict[str, Any] = {"use_bias": False, "kernel_init": _KERNEL_INIT, "name": name}
        x = Conv(channels, (size, size), stride, size // 2, **options)(x)
        return apply_batch_norm(x, train and not self.frozen, norm)

    @nn.nowrap
    def _apply_block(
        self, x: Array, channels: int, downsamples: bool, train: bool, name: str
    ) -> Array:
        """The first 3x3 convolution downsamples, by its stride or with a pool after it."""
        uses_pool = downsamples and self.pool_at != "max"
        stride = 2 if downsamples and not uses_pool else 1
        downsampling_index = [size for size, _ in self.block].index(3) + 1
        y, phase_source = x, None
        for index, (size, multiple) in enumerate(self.block, 1):
            names = (f"{name}_conv{index}", f"{name}_bn{index}")
            layer_stride = stride if index == downsampling_index else 1
            y = self._convolve(y, channels * multiple, size, layer_stride, train, *names)
            y = nn.relu(y) if index < len(self.block) else y
            if uses_pool and index == downsampling_index:
                phase_source = y if self.shared_phase else None
                y = self._downsample(y, train, name, phase_source)
        if downsamples or x.shape[-1] != y.shape[-1]:
            x = self._downsample(x, train, f"{name}_shortcut", phase_source) if uses_pool else x
            names = (f"{name}_downsample_0", f"{name}_downsample_1")
            x = self._convolve(x, y.shape[-1], 1, stride, train, *names)
        return nn.relu(x + y)

    @nn.nowrap
    def _downsample(
        self, x: Array, train: bool, slot: str, phase_source: Array | None = None
    ) -> Array:
        """Applies the pool, and any convolution that restores the channel count of `x`."""
        outputs: list[Array] = []
        max_offset = 0
        for index, part in enumerate(split_combination(self.pool)):
            if part == "max":
                max_offset = sum(output.shape[-1] for output in outputs)
            inputs = _dilate_maxima(x) if part == slot == "max" else x
            if part == "polyphase" and phase_source is not None:
                part = functools.partial(_select_phase, source=phase_source)
            pool = Pool(part, self.wavelet, "SAME", name=f"pool_{slot}_{index}")
            outputs.append(pool(inputs, train))
        y = jnp.concatenate(outputs, -1)
        if y.shape[-1] == x.shape[-1]:
            return y
        init = nn.initializers.constant(np.eye(y.shape[-1], x.shape[-1], -max_offset))
        return Conv(x.shape[-1], (1, 1), use_bias=False, kernel_init=init, name=f"mix_{slot}")(y)


class ResNet18(ImageNetResNet):
    """Eight blocks of two 3x3 convolutions. It has 512 features."""

    pretrained: str = "timm/resnet18.a1_in1k"
    architecture, depths, block = "resnet18", (2, 2, 2, 2), ((3, 1), (3, 1))


class ResNet50(ImageNetResNet):
    """Sixteen bottleneck blocks. It has 2,048 features."""

    pretrained: str = "timm/resnet50.a1_in1k"
    architecture, depths, block = "resnet50", (3, 4, 6, 3), ((1, 1), (3, 1), (1, 4))


def load(pretrained: str, **fields: Any) -> tuple[ImageNetResNet, Variables]:
    """Loads a pretrained ResNet-18 or ResNet-50 with its own head.

    Args:
      pretrained: A Hugging Face name such as `"timm/resnet18.a1_in1k"`, or a local file.
      **fields: Other fields of `ImageNetResNet`, such as `pool`.

    Returns:
      The model and its variables. With `x` normalised as `model.normalisation()` says,
      `model.apply(variables, x)` gives the logits, and `method="features"` the pooled features.

    Raises:
      InputError: If the weights are unavailable, or belong to another network.
    """
    weights.read_statistics(pretrained, None)  # Refuses other models before the large download.
    tensors = weights.read_tensors(pretrained)
    model_class = ResNet50 if "layer1.0.conv3.weight" in tensors else ResNet18
    model = model_class(len(tensors.get("fc.bias", [0])), pretrained=pretrained, **fields)
    weights.read_statistics(pretrained, model.architecture)

    @jax.jit  # XLA eliminates the random initialisation of the arrays that are replaced.
    def create_variables(tensors: Mapping[str, Any]) -> Variables:
        variables = model.init(jax.random.key(0), jnp.zeros((1, 32, 32, 3), jnp.float32))
        return _copy_tensors(model, variables, tensors, "fc.bias" in tensors)

    return model, create_variables(tensors)


def _dilate_maxima(x: Array) -> Array:
    """Takes each value's maximum with its predecessors, so a 2x2 max pool acts as a padded 3x3."""
    for axis in (1, 2):
        x = jnp.maximum(x, core.extend_axis(x, 1, -1, "constant", axis))
    return x


def _select_phase(x: Array, source: Array) -> Array:
    """Returns each example's polyphase component of `x` at which `source` has the largest norm."""
    padding = [(0, 0), (0, source.shape[1] % 2), (0, source.shape[2] % 2), (0, 0)]
    squares = jnp.square(jnp.pad(source, padding, "edge").astype(jnp.float32))
    energies = jnp.stack([component.sum((1, 2, 3)) for component in split_polyphase(squares)])
    phases = jnp.broadcast_to(energies.argmax(0)[:, None, None, None], x[:, ::2, ::2].shape)
    return jax.lax.select_n(phases.astype(jnp.int32), *split_polyphase(x))


def _copy_tensors(
    model: ImageNetResNet, variables: Variables, tensors: Mapping[str, Any], includes_head: bool
) -> Variables:
    """Returns `variables` with PyTorch's `tensors` in the backbone, and optionally the head."""
    mismatch = f"{model.pretrained} does not hold weights of timm's {model.architecture}"
    unused_keys = {key for key in tensors if not re.search(r"^fc\.|num_batches_tracked$", key)}
    flat = traverse_util.flatten_dict(dict(variables))
    for path, initial in flat.items():
        if not (_BACKBONE_LAYER.fullmatch(path[1]) or (includes_head and path[1] == HEAD)):
            continue
        layer = "fc" if path[1] == HEAD else path[1].replace("_", ".")
        key = f"{layer}.{_TORCH_NAMES.get(path[2], path[2])}"
        if key not in tensors:
            raise InputError(f"{mismatch}: it lacks {key}.")
        values = tensors[key].transpose(2, 3, 1, 0) if tensors[key].ndim == 4 else tensors[key].T
        if values.shape != initial.shape:
            raise InputError(f"{mismatch}: {key} has shape {values.shape}, not {initial.shape}.")
        flat[path] = jnp.asarray(values, initial.dtype)
        unused_keys.discard(key)
    if unused_keys:
        raise InputError(f"{mismatch}: that network has no {min(unused_keys)}.")
    return dict(traverse_util.unflatten_dict(flat))
