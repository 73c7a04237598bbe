"""The features of a pretrained ResNet."""

import math
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from wavejax.closed_form.model import CrossValidated, Variables
from wavejax.errors import InputError
from wavejax.models import imagenet
from wavejax.ranges import Range


class FrozenResNet18(CrossValidated):
    """The square roots of a pretrained ResNet-18's pooled features.

    Attributes:
      pretrained: A Hugging Face name, or a local `.safetensors` file.
      min_size: An image of fewer than `min_size**2` pixels is enlarged bicubically to that area.
    """

    pretrained: str = imagenet.ResNet18.pretrained
    min_size: Annotated[int, Range(0, 1024)] = 128

    backbone_class: ClassVar[type[imagenet.ImageNetResNet]] = imagenet.ResNet18

    def extract_features(self, x: Array) -> Array:
        count, height, width, channels = x.shape
        if (zoom := self.min_size / math.sqrt(height * width)) > 1:
            shape = (count, round(height * zoom), round(width * zoom), channels)
            x = jax.image.resize(x, shape, "cubic")
        variables = {name: collection["backbone"] for name, collection in self.variables.items()}
        return jnp.sqrt(jnp.asarray(self._create_backbone().apply(variables, x, method="features")))

    @nn.nowrap
    def create_constants(self, seed: int, shape: tuple[int, ...], is_gray: bool) -> Variables:
        backbone, x = self._create_backbone(), jnp.zeros((1, 32, 32, 3), jnp.float32)
        shapes = jax.eval_shape(lambda: backbone.init(jax.random.key(0), x, method="features"))
        variables = backbone.pretrained_variables(shapes)
        return {name: {"backbone": collection} for name, collection in variables.items()}

    @nn.nowrap
    def normalisation(self) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        """Returns the mean and the divisor of each channel that the weights expect."""
        return self._create_backbone().normalisation()

    @nn.nowrap
    def _create_backbone(self) -> imagenet.ImageNetResNet:
        if not self.pretrained:
            raise InputError("A frozen network needs weights: give model.pretrained.")
        return self.backbone_class(self.classes, pretrained=self.pretrained, parent=None)


class FrozenResNet50(FrozenResNet18):
    """The square roots of a pretrained ResNet-50's pooled features."""

    pretrained: str = imagenet.ResNet50.pretrained
    backbone_class = imagenet.ResNet50
