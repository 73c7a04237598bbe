"""The fully separable transform: all levels along one axis, then all along the next.

It is also called the tensor-product or hyperbolic wavelet transform (DeVore et al. 1998).
"""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pywt
from jax import Array, lax

from wavejax.errors import InputError
from wavejax.pywt import arguments, multilevel
from wavejax.pywt.arguments import Axes, AxisSpecs, Data, ModeLike, ModesLike, Wavelets
from wavejax.transforms import core

Edges = tuple[tuple[int, ...], ...]
"""For each transformed axis: where each subband starts, and where the last one ends."""


@jax.tree_util.register_pytree_node_class
class FswavedecnResult:
    """The subbands of `fswavedecn`, side by side in one array. It is a pytree with that one leaf.

    `result[i, j]` is the subband that is number `i` along the first axis and `j` along the second,
    counted as in the list of `wavedec`. Assigning to it gives the result a new array.

    Attributes:
      coeffs: All subbands.
      wavelets: The `Wavelet` of each transformed axis.
      modes: The name of each one's mode.
      axes: The transformed axes.
    """

    def __init__(
        self,
        coeffs: Array,
        coeff_slices: Sequence[Sequence[slice]],
        wavelets: Sequence[pywt.Wavelet],
        mode_enums: Sequence[ModeLike],
        axes: Sequence[int],
    ) -> None:
        self.coeffs = coeffs
        self._edges = tuple((0, *(int(part.stop) for part in parts)) for parts in coeff_slices)
        self.wavelets = list(wavelets)
        self.modes = [arguments.get_mode_name(mode) for mode in mode_enums]
        self.axes = tuple(axes)

    def tree_flatten(self) -> tuple[tuple[Array], tuple[Any, ...]]:
        return (self.coeffs,), (self._edges, tuple(self.wavelets), tuple(self.modes), self.axes)

    @classmethod
    def tree_unflatten(cls, static: Sequence[Any], leaves: Sequence[Array]) -> FswavedecnResult:
        return cls(leaves[0], _make_slices(static[0]), *static[1:])

    @property
    def coeff_slices(self) -> list[list[slice]]:
        """For each transformed axis, where its subbands lie in `coeffs`."""
        return _make_slices(self._edges)

    @property
    def levels(self) -> list[int]:
        """The number of levels along each transformed axis."""
        return [len(edges) - 2 for edges in self._edges]

    @property
    def ndim(self) -> int:
        """The number of the data's axes."""
        return self.coeffs.ndim

    @property
    def ndim_transform(self) -> int:
        """The number of transformed axes."""
        return len(self.axes)

    @property
    def wavelet_names(self) -> list[str]:
        """The name of the wavelet of each transformed axis."""
        return [wavelet.name for wavelet in self.wavelets]

    @property
    def approx(self) -> Array:
        """The subband that is an approximation along every axis. It can be assigned to."""
        return self[(0,) * len(self.axes)]

    @approx.setter
    def approx(self, band: Data) -> None:
        self[(0,) * len(self.axes)] = band

    def detail_keys(self) -> list[tuple[int, ...]]:
        """The index of every subband but `approx`."""
        return list(itertools.product(*(range(count + 1) for count in self.levels)))[1:]

    def __getitem__(self, levels: Sequence[int]) -> Array:
        return self.coeffs[self._get_slices(levels)]

    def __setitem__(self, levels: Sequence[int], x: Data) -> None:
        band, shape, dtype = arguments.as_array(x), self[levels].shape, self.coeffs.dtype
        if band.shape != shape:
            raise InputError(f"Band {levels} must have shape {shape}, got {band.shape}.")
        if band.dtype != dtype:
            warnings.warn(f"The band is cast from {band.dtype} to {dtype}.", stacklevel=2)
        self.coeffs = jnp.asarray(self.coeffs).at[self._get_slices(levels)].set(band.astype(dtype))

    def _get_slices(self, levels: Sequence[int]) -> tuple[slice, ...]:
        indices = np.atleast_1d(levels)
        if len(indices) != len(self.axes) or np.any((indices < 0) | (indices > self.levels)):
            raise InputError(f"The index must be from 0 to {self.levels} by axis, got {levels}.")
        index = [slice(None)] * self.ndim
        for axis, parts, level_index in zip(self.axes, self.coeff_slices, indices, strict=True):
            index[axis] = parts[level_index]
        return tuple(index)


def _make_slices(edges: Edges) -> list[list[slice]]:
    return [[slice(*pair) for pair in itertools.pairwise(offsets)] for offsets in edges]


def fswavedecn(
    data: Data,
    wavelet: Wavelets,
    mode: ModesLike = "symmetric",
    levels: int | Sequence[int | None] | None = None,
    axes: Axes = None,
) -> FswavedecnResult:
    """`wavedec` along each of several axes in turn.

    Args:
      data: Real or complex, of any shape.
      wavelet: One wavelet, or one for each axis.
      mode: One mode, or one for each axis.
      levels: One number of levels, or one for each axis. The default is each one's `dwt_max_level`.
      axes: The axes to transform, by default all.

    Returns:
      The subbands, with all that `fswaverecn` needs.

    Raises:
      ValueError: As `wavedecn` does.

    Example:
      >>> result = fswavedecn(jnp.ones((8, 6)), "haar", levels=(2, 1))
      >>> result.coeffs.shape, result.approx.shape, result[2, 1].shape
      ((8, 6), (2, 3), (4, 3))
    """
    x = arguments.as_inexact(data)
    specs = arguments.parse_axis_specs(x.ndim, wavelet, mode, axes)
    wavelets = arguments.broadcast_to_axes("wavelet", wavelet, len(specs), arguments.as_wavelet)
    requested_levels = arguments.broadcast_to_axes(
        "number of levels", levels, len(specs), lambda level: level
    )
    edges = []
    for spec, level in zip(specs, requested_levels, strict=True):
        sizes = [x.shape[spec.axis]]
        for _ in range(arguments.get_level_count(level, x.shape, (spec,))):
            sizes.append(pywt.dwt_coeff_len(sizes[-1], len(spec.dec[0]), spec.mode))
        edges.append(tuple(itertools.accumulate([0, sizes[-1], *sizes[:0:-1]])))
    coeffs = _decompose_separable(x, specs, tuple(len(offsets) - 2 for offsets in edges))
    given_axes = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
    modes = [spec.mode for spec in specs]
    return FswavedecnResult(coeffs, _make_slices(tuple(edges)), wavelets, modes, given_axes)


def fswaverecn(fswavedecn_result: FswavedecnResult) -> Array:
    """The inverse of `fswavedecn`.

    Args:
      fswavedecn_result: What `fswavedecn` returned, edited or not.

    Returns:
      The array. An axis of odd length comes back with one more sample at its end.

    Raises:
      ValueError: If the result's `coeffs` was replaced by an array of another size.

    Example:
      >>> fswaverecn(fswavedecn([[1, 2], [3, 4]], "haar")).round().tolist()
      [[1.0, 2.0], [3.0, 4.0]]
    """
    result = fswavedecn_result
    x = arguments.as_inexact(result.coeffs)
    specs = arguments.parse_axis_specs(x.ndim, result.wavelets, result.modes, result.axes)
    edges = tuple((0, *(part.stop for part in parts)) for parts in result.coeff_slices)
    sizes = [offsets[-1] for offsets in edges]
    if [x.shape[spec.axis] for spec in specs] != sizes:
        raise InputError(f"coeffs must have sizes {sizes} along axes {result.axes}, got {x.shape}.")
    return _reconstruct_separable(x, specs, edges)


@core.jit_on_reuse("specs", "levels")
def _decompose_separable(x: Array, specs: AxisSpecs, levels: tuple[int, ...]) -> Array:
    for spec, count in zip(specs, levels, strict=True):
        x = jnp.concatenate(jax.tree.leaves(multilevel.decompose(x, (spec,), count)), spec.axis)
    return x


@core.jit_on_reuse("specs", "edges")
def _reconstruct_separable(x: Array, specs: AxisSpecs, edges: Edges) -> Array:
    for spec, offsets in zip(specs, edges, strict=True):
        low, *details = lax.split(x, np.diff(offsets).tolist(), spec.axis)
        x = multilevel.reconstruct(low, [{"d": band} for band in details], (spec,))
    return x
