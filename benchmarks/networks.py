"""The networks of some configs in PyTorch, checked against wavejax's, and their training steps."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np
import torch
from ml_collections import ConfigDict
from torch import Tensor
from torch.nn import functional as F

from benchmarks import layers, passes
from benchmarks.timing import DEVICE, Implementation
from wavejax.config import build_model
from wavejax.data import get_shape_and_class_count

type Weights = Mapping[str, layers.Weights]
type Network = Callable[[Weights, Tensor, bool], Tensor]

_LRN_BAND = torch.ones(512, 512, device=DEVICE).triu(-2).tril(2)


def _convolve(layer: layers.Weights, x: Tensor, is_padded: bool = True) -> Tensor:
    kernel = layer["kernel"]
    padding, groups = kernel.shape[2] // 2 * is_padded, x.shape[1] // kernel.shape[1]
    return F.conv2d(x, kernel, layer["bias"], padding=padding, groups=groups)


def _flatten_maps(x: Tensor) -> Tensor:
    return x.movedim(1, -1).flatten(1)


def _apply_dense(layer: layers.Weights, x: Tensor) -> Tensor:
    return torch.addmm(layer["bias"], _flatten_maps(x), layer["kernel"])


def _normalize_response(x: Tensor) -> Tensor:
    """A matrix product and two roots, which is several times faster than PyTorch's own layer."""
    band = _LRN_BAND[: x.shape[1], : x.shape[1]].to(x)
    root = torch.rsqrt(2 + 2e-5 * ((x * x).movedim(1, -1) @ band).movedim(-1, 1))
    return x * root * root.sqrt()


def _apply_mnist_network(weights: Weights, x: Tensor, train: bool) -> Tensor:
    for name in ("conv1", "conv2"):
        x = _normalize_response(_convolve(weights[name], x, is_padded=False))
        lowpass = F.leaky_relu(F.avg_pool2d(F.leaky_relu(F.avg_pool2d(x, (1, 2))), (2, 1)))
        x = torch.cat([2 * lowpass, F.max_pool2d(x, 2)], 1)
    x = _normalize_response(_apply_dense(weights["hidden"], x)).relu()
    return _apply_dense(weights["head"], x)


def _apply_padded_network(weights: Weights, x: Tensor, train: bool) -> Tensor:
    """The CIFAR-10 network, or the KDEF network, which has no hidden layer."""
    for index in (1, 2, 3) if "hidden" in weights else (1, 2, 3, 4):
        x = layers.pool_lift_max(_normalize_response(_convolve(weights[f"conv{index}"], x)).relu())
        x = F.dropout(x, 0.1, train) if index > 2 else x
    if "hidden" in weights:
        x = F.dropout(_apply_dense(weights["hidden"], x).relu(), 0.1, train)
    return _apply_dense(weights["head"], x)


def _apply_lcckmsvm(weights: Weights, x: Tensor, train: bool) -> Tensor:
    x = _convolve(weights["conv2"], _convolve(weights["conv1"], x).relu()).relu()
    x = crossed = F.max_pool2d(x, 2)
    for index in (3, 4):
        x = _convolve(weights[f"conv{index}"], _convolve(weights[f"depthwise{index}"], x)).relu()
    features = torch.cat([_flatten_maps(crossed), _flatten_maps(F.max_pool2d(x, 2))], 1)
    return _apply_dense(weights["head"], features)


_NETWORKS: dict[str, Network] = {
    "hybrid_mnist": _apply_mnist_network,
    "hybrid_cifar10": _apply_padded_network,
    "hybrid_kdef": _apply_padded_network,
    "ckm": _apply_lcckmsvm,
}


def prepare_steps(config: ConfigDict) -> Iterator[Implementation]:
    """Yields each form of PyTorch's forward pass, backward pass and update, on one fixed batch."""
    shape, class_count = get_shape_and_class_count(config.data)
    network, settings = _NETWORKS[config.model.name], config.train
    initial_weights = _check_network(config, network)
    batch = torch.rand(settings.batch_size, *shape, device=DEVICE).movedim(-1, 1)
    labels, is_svm = torch.arange(len(batch), device=DEVICE) % class_count, settings.loss == "svm"

    def compute_loss(weights: Weights, images: Tensor) -> Tensor:
        outputs = network(weights, images, True)
        if is_svm:
            return (1 - (2 * F.one_hot(labels, class_count) - 1) * outputs).relu().square().mean()
        return F.cross_entropy(outputs, labels)

    def make_step(loss_function: Callable[..., Tensor], layout: torch.memory_format) -> Callable:
        def copy_to_device(tensor: Tensor) -> Tensor:
            memory_format = layout if tensor.ndim == 4 else torch.contiguous_format
            return tensor.to(DEVICE, torch.float32).clone(memory_format=memory_format)

        weights = jax.tree.map(lambda a: copy_to_device(a).requires_grad_(), initial_weights)
        images = copy_to_device(batch)
        optimizer = torch.optim.SGD(
            jax.tree.leaves(weights),
            settings.learning_rate,
            settings.momentum,
            weight_decay=settings.weight_decay,
            fused=True,
        )

        def run_step() -> None:
            optimizer.zero_grad()
            loss_function(weights, images).backward()
            optimizer.step()

        run_step()
        return run_step

    for form, loss_function, layout in (
        ("eager", compute_loss, torch.contiguous_format),
        ("eager", compute_loss, torch.channels_last),
        ("compiled", torch.compile(compute_loss, dynamic=False), torch.channels_last),
    ):
        yield Implementation("PyTorch", form, make_step(loss_function, layout))
        if DEVICE == "cuda":
            graph = _CapturedStep(make_step(loss_function, layout))
            yield Implementation("PyTorch", f"{form} with a CUDA graph", graph.replay)


def _check_network(config: ConfigDict, network: Network) -> Weights:
    """Compares outputs and gradients on two images, and returns the random weights that it used.

    It runs in float64 on the CPU, since rounding would change which input a max pool selects.
    """
    shape, class_count = get_shape_and_class_count(config.data)
    model, generator = build_model(config.model, class_count), np.random.default_rng(2)
    x = generator.uniform(0, 255, (2, *shape))  # On small values, the normalisation is linear.
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(True):
        parameters = jax.tree.map(
            lambda a: generator.normal(0, math.prod(a.shape[:-1]) ** -0.5, a.shape),
            jax.eval_shape(model.init, jax.random.key(0), x)["params"],
        )
        _, expected = passes.compile_jax(lambda p, x: model.apply({"params": p}, x), x, parameters)
    expected = passes.convert_passes(expected, convert_parameters=layers.convert_kernels)
    apply_network = functools.partial(network, train=False)
    passes.check_torch(config.model.name, apply_network, expected, expected.x.clone())
    return expected.parameters


class _CapturedStep:
    """A whole step as a CUDA graph."""

    def __init__(self, run_step: Callable[[], None]) -> None:
        self._run_step = run_step  # It owns the tensors whose addresses the graph holds.
        self._graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # PyTorch requires a warm-up on the capturing stream.
            for _ in range(3):
                run_step()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            run_step()

    def replay(self) -> None:
        """Queues one step."""
        self._graph.replay()
