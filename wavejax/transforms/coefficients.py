"""The coefficients of `lwt`, `lwt2` and `lwtn`, and the validation of edited ones."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wavejax.errors import InputError
from wavejax.transforms import core, lifting, pytrees
from wavejax.transforms.shapes import check_axes, check_shape, format_size
from wavejax.transforms.wavelets import (
    Filters,
    Mode,
    Step,
    Wavelet,
    WaveletLike,
    check_mode,
    get_wavelet,
)


class Details(NamedTuple):
    """The three detail subbands of one level of `lwt2`, with PyWavelets' names.

    Attributes:
      horizontal: Highpass along the height, so it responds to horizontal edges.
      vertical: Highpass along the width.
      diagonal: Highpass along both.
    """

    horizontal: Array
    vertical: Array
    diagonal: Array


@dataclasses.dataclass(frozen=True)
class LiftingCoefficients[Level: (Array, Details, dict[str, Array])]:
    """The subbands of a transform, as a pytree that carries all that its inverse needs.

    Edit them with `replace` or `jax.tree.map`, and build your own with `from_bands`.

    Attributes:
      lowpass: The coarsest approximation.
      details: Finest level first. A level is an array for `lwt`, `Details` for `lwt2`, and a dict
        with PyWavelets' keys, such as `"aad"`, for `lwtn`.
      wavelet: The wavelet that was applied.
      mode: The border mode.
      size: The input's length along each transformed axis.
      axes: Those axes, counted from the end.
      integer_type: The input's dtype if it was lifted losslessly, else `None`.
      learned: Whether a `Lifting` layer's taps were used in place of the wavelet's.
      keyed: Whether the levels are dicts.
    """

    lowpass: Array
    details: tuple[Level, ...]
    wavelet: Wavelet = dataclasses.field(repr=False)
    mode: Mode
    size: tuple[int, ...]
    axes: tuple[int, ...]
    integer_type: str | None = None
    learned: bool = False
    keyed: bool = False

    def __post_init__(self) -> None:
        """Normalises the fields, so that equal transforms have equal pytree structures."""
        wavelet = get_wavelet(self.wavelet)
        levels: list[list[Any]] = _unpack_levels(self.details, len(self.axes))
        reference = _find_first_array([self.lowpass, *itertools.chain(*levels)])
        axes = check_axes(self.axes, np.shape(reference))
        if np.shape(self.size) != (len(axes),):
            raise InputError(f"size must give a length for each of {axes}, got {self.size!r}.")
        size, keyed = tuple(map(int, self.size)), self.keyed or len(axes) > 2
        mode = check_mode(wavelet, self.mode)
        vars(self).update(wavelet=wavelet, mode=mode, size=size, axes=axes, keyed=keyed)

        def fill_zeros(band: Any, shape: tuple[int, ...]) -> Any:
            return core.make_zeros(shape, jnp.result_type(reference)) if band is None else band

        shapes = self.band_shapes(np.shape(reference))
        details = tuple(
            _pack_level(list(map(fill_zeros, bands, level[1:], strict=True)), keyed)
            for bands, level in zip(levels, shapes, strict=True)
        )
        vars(self).update(lowpass=fill_zeros(self.lowpass, shapes[-1][0]), details=details)

    @classmethod
    def from_bands(
        cls,
        lowpass: Any,
        details: Sequence[Any],
        wavelet: WaveletLike = "haar",
        mode: Mode | None = None,
        *,
        axes: Sequence[int] = (-3, -2),
        size: Sequence[int] | None = None,
    ) -> LiftingCoefficients[Any]:
        """Coefficients from subbands of your own, such as a network's outputs.

        Args:
          lowpass: The coarsest approximation, or `None` for zeros.
          details: One entry for each level, finest first, which is the reverse of PyWavelets'
            order. An entry is an array for one axis, `(horizontal, vertical, diagonal)` for two,
            or a dict with keys such as `"ad"` for any number. `None` stands for zeros, as a subband
            or as a whole level, and so does a missing key.
          wavelet: As in `lwt2`.
          mode: As in `lwt2`.
          axes: The transformed axes. The default is the height and width of images.
          size: The result's length along each axis. By default it is the lowpass's length plus the
            highpass's, and twice the one if the other is `None`.

        Returns:
          Coefficients for `ilwt`, `ilwt2` or `ilwtn`.

        Raises:
          InputError: If the subbands do not fit together.

        Example:
          >>> from wavejax import ilwt2
          >>> coeffs = LiftingCoefficients.from_bands(jnp.full((4, 4, 3), 2.0), [None], "db2")
          >>> image = ilwt2(coeffs)
          >>> image.shape, round(float(image.mean()), 5)
          ((8, 8, 3), 1.0)
        """
        levels: list[list[Any]] = _unpack_levels(details, len(axes))
        axes = check_axes(axes, np.shape(_find_first_array([lowpass, *itertools.chain(*levels)])))
        wavelet = get_wavelet(wavelet)
        mode = check_mode(wavelet, mode)
        if size is None:
            size = [_infer_length(lowpass, levels, axes, index, mode) for index in range(len(axes))]
        keyed = any(isinstance(level, Mapping) and "horizontal" not in level for level in details)
        coeffs = cls(lowpass, tuple(details), wavelet, mode, tuple(size), axes, keyed=keyed)
        coeffs.checked_levels()
        return coeffs

    def replace(self, **changes: Any) -> LiftingCoefficients[Level]:
        """A copy with another `lowpass` or other `details`, in any form that `from_bands` takes."""
        return dataclasses.replace(self, **changes)

    def level_sizes(self) -> list[tuple[int, ...]]:
        """Returns the input size of each level."""
        sizes = [self.size]
        for _ in self.details[1:]:
            sizes.append(tuple(self._get_subband_sizes(length)[0] for length in sizes[-1]))
        return sizes

    def band_shapes(self, reference: Sequence[int]) -> list[list[tuple[int, ...]]]:
        """Returns each level's subband shapes. Untransformed axes are those of `reference`."""
        levels = []
        for size in self.level_sizes():
            shapes = [tuple(reference)]
            for axis, length in zip(self.axes, size, strict=True):
                shapes = [
                    core.replace_axis_size(s, axis, n)
                    for n in self._get_subband_sizes(length)
                    for s in shapes
                ]
            levels.append(shapes)
        return levels

    def checked_levels(self) -> list[list[Array]]:
        """Checks all shapes, and returns each level's details in `list_detail_keys` order."""
        levels = _unpack_levels(self.details, len(self.axes))
        shapes = self.band_shapes(self.lowpass.shape)
        size = format_size(self.size)
        hint = f"The size is {size}, with {len(levels)} level(s), of which the finest comes first."
        for index, (bands, level) in enumerate(zip(levels, shapes, strict=True)):
            for band, shape in zip(bands, level[1:], strict=True):
                check_shape(f"A band of details[{index}]", band, shape, hint)
        check_shape("lowpass", self.lowpass, shapes[-1][0], hint)
        return levels

    def _get_subband_sizes(self, size: int) -> tuple[int, int]:
        return lifting.get_subband_sizes(size, self.wavelet, self.mode)


def list_detail_keys(ndim: int) -> list[str]:
    """Returns PyWavelets' keys of one level's details, with the first axis varying fastest."""
    return ["".join(letters[::-1]) for letters in itertools.product("ad", repeat=ndim)][1:]


def _pack_level(bands: Sequence[Any], keyed: bool) -> Any:
    if keyed:
        return dict(zip(list_detail_keys(len(bands).bit_length()), bands, strict=True))
    return bands[0] if len(bands) == 1 else Details(*bands)


def _unpack_levels(details: Any, ndim: int) -> list[list[Any]]:
    """Returns each level as a list in the order of `list_detail_keys`."""
    if not isinstance(details, list | tuple) or isinstance(details, Details) or not details:
        raise InputError("details must be a list with one entry for each level, finest first.")
    return [_unpack_level(level, list_detail_keys(ndim)) for level in details]


def _unpack_level(level: Any, keys: list[str]) -> list[Any]:
    if level is None:
        return [None] * len(keys)
    if isinstance(level, Mapping):
        for names in (keys, Details._fields):
            if len(names) == len(keys) and set(level) <= set(names):
                return [level.get(name) for name in names]
        raise InputError(f"A level's keys must be among {', '.join(keys)}, got {list(level)}.")
    if isinstance(level, list | tuple) and len(level) == len(keys) <= 3:
        return list(level)
    if len(keys) == 1:
        return [level]
    form = "(horizontal, vertical, diagonal) or " if len(keys) == 3 else ""
    raise InputError(f"Each level of details must be {form}a dict with keys such as {keys[0]!r}.")


def _find_first_array(bands: Sequence[Any]) -> Any:
    arrays = [band for band in bands if band is not None]
    if not arrays or not all(hasattr(band, "shape") for band in arrays):
        raise InputError("Each band must be an array or None, and at least one must be an array.")
    return arrays[0]


def _infer_length(
    lowpass: Any, levels: list[list[Any]], axes: tuple[int, ...], index: int, mode: Mode
) -> int:
    """Returns the length along `axes[index]` that the subbands imply."""
    length = None if lowpass is None else lowpass.shape[axes[index]]
    for bands in reversed(levels):
        lengths = {} if length is None else {"a": length}
        for key, band in zip(list_detail_keys(len(axes)), bands, strict=True):
            if band is not None and band.ndim >= -min(axes):
                lengths[key[index]] = band.shape[axes[index]]
        if lengths:
            low, high = lengths.get("a", lengths.get("d")), lengths.get("d", lengths.get("a"))
            length = 2 * high if mode == "periodization" else low + high  # type: ignore[operator]
    return int(length or 0)


def _restore_fields(fields: dict[str, Any]) -> dict[str, Any]:
    stored = fields["wavelet"]
    steps = tuple(Step(**step) for step in stored["steps"])
    filters = stored["filters"] and Filters(*stored["filters"])
    return fields | {"wavelet": Wavelet(**stored | {"steps": steps, "filters": filters})}


pytrees.register_dataclass(LiftingCoefficients, ("lowpass", "details"), _restore_fields)
jax.export.register_namedtuple_serialization(Details, serialized_name="wavejax.Details")
