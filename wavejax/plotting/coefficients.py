"""Labelled plots of the coefficients of any transform."""

from __future__ import annotations  # Tools that read signatures would otherwise need Matplotlib.

import collections
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from wavejax.errors import InputError
from wavejax.pywt import FswavedecnResult
from wavejax.pywt.bands import get_detail_format, to_detail_dict
from wavejax.transforms import packets
from wavejax.transforms.coefficients import LiftingCoefficients
from wavejax.transforms.dualtree import ORIENTATIONS, DualTreeCoefficients
from wavejax.transforms.scattering import ScatterLabel, ScatterPath
from wavejax.transforms.shapes import check_axes, get_image_size

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_QUADRANTS = {"da": ("H", 1, 0), "ad": ("V", 0, 1), "dd": ("D", 1, 1)}
_MAX_LABEL_COUNT = 64
_MAX_LINE_COUNT = 16
_GAP = 0.004


class _Panel(NamedTuple):
    """One subband and its rectangle in the unit square. Details of one `group` share a scale."""

    subband: Any
    label: str
    group: Hashable
    top: float = 0
    left: float = 0
    height: float = 1
    width: float = 1


class _Layout(NamedTuple):
    """The panels, and the transformed axes of their subbands."""

    panels: list[_Panel]
    axes: Sequence[int]


def plot_coefficients(
    coeffs: Any,
    *,
    axes: Sequence[int] | None = None,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plots the labelled subbands of a transform.

    The lowpass of an image is drawn from its minimum to its maximum. Details are drawn as
    magnitudes, with white at the 99.5th percentile of their level. A signal's subbands are lines,
    each on its own scale. A last axis of length 3 is read as colour. For a batch, other channels or
    a volume, one slice is drawn, and the title gives its index.

    Args:
      coeffs: The result of `lwt`, `lwt2`, `lwtn`, `dtcwt`, `packets` or `scatter`, or of any
        transform of `wavejax.pywt` or PyWavelets. For `cwt`, pass the whole pair.
      axes: For results that do not carry them, the `axes` that the transform was given. The default
        is that of the transform, or the axes before a last axis of length 1 or 3.
      labels: For `scatter`, whose result is a plain array, what `scatter_labels` returns. With a
        name for each channel instead, any array `(..., H, W, C)` is drawn channel by channel.
      ax: Matplotlib axes to draw in, by default those of a new figure.

    Returns:
      The figure. A notebook shows it, and `savefig` writes it to a file.

    Raises:
      InputError: If `coeffs` is none of these, or `axes` or `labels` does not fit it.

    Example:
      >>> import wavejax
      >>> figure = plot_coefficients(wavejax.lwt2(np.eye(16)[..., None]))
      >>> [text.get_text() for text in figure.axes[0].texts]
      ['A1', 'H1', 'V1', 'D1']
    """
    from wavejax.plotting import style  # It loads Matplotlib.

    layout = (
        _build_layout(coeffs, axes)
        if labels is None
        else _arrange_channels(np.asarray(coeffs), labels)
    )
    if ax is not None:
        _draw_layout(layout, ax)
        return ax.get_figure(root=True)  # type: ignore[return-value]
    with style.create_figure(8, 8) as figure:
        aspect = _draw_layout(layout, figure.add_subplot())
    figure.set_size_inches(8 / max(1, aspect), 8 * min(1, aspect) + 0.3)
    figure._repr_png_ = lambda: style.render_png(figure)  # type: ignore[attr-defined]
    return figure


def _build_layout(coeffs: Any, axes: Sequence[int] | None) -> _Layout:
    if isinstance(coeffs, LiftingCoefficients):
        levels = [to_detail_dict(level, get_detail_format(level)) for level in coeffs.details[::-1]]
        return _arrange_levels(coeffs.lowpass, levels, coeffs.axes)
    if isinstance(coeffs, DualTreeCoefficients):
        return _arrange_dual_tree(coeffs)
    if hasattr(coeffs, "detail_keys"):
        return _arrange_separable(coeffs)
    if hasattr(coeffs, "shape"):
        return _arrange_packets(np.asarray(coeffs), (-3, -2) if axes is None else axes)
    if isinstance(coeffs, Mapping):
        coeffs = [coeffs]
    if not isinstance(coeffs, list | tuple) or not coeffs:
        raise InputError(f"Expected the coefficients of a transform, got {type(coeffs).__name__}.")
    return _arrange_pywavelets(coeffs, axes)


def _arrange_pywavelets(coeffs: Sequence[Any], axes: Sequence[int] | None) -> _Layout:
    approximation, *details = coeffs
    # The stationary transforms keep each level's approximation.
    if get_detail_format(approximation) == "tuple":
        approximation, details = approximation[0], [pair[1] for pair in coeffs]
    elif get_detail_format(approximation) == "dict":
        approximation = next(
            (subband for key, subband in approximation.items() if "d" not in key), None
        )
        details = [
            {key: subband for key, subband in subbands.items() if "d" in key} for subbands in coeffs
        ]
    elif (
        len(details) == 1
        and get_detail_format(details[0]) == "array"
        and np.ndim(approximation) > np.ndim(details[0])
    ):
        scalogram = _Panel(approximation, "scales, from the first at the top", 0)
        [axis] = check_axes(axes or [-1], np.shape(approximation)[1:])
        return _Layout([scalogram], (0, axis))
    levels = [to_detail_dict(level, get_detail_format(level)) for level in details]
    if approximation is None or not levels or not any(levels):
        raise InputError(
            "The coefficients need an approximation and at least one level of details."
        )
    count = max(len(key) for subbands in levels for key in subbands)
    if axes is None:
        shapes = map(np.shape, jax.tree.leaves([approximation, levels]))
        last = -1 if np.ndim(approximation) > count and {s[-1] for s in shapes} in ({1}, {3}) else 0
        axes = range(last - count, last)
    if len(axes) != count:
        raise InputError(f"These subbands come from {count} axes, but axes is {axes}.")
    return _arrange_levels(approximation, levels, list(axes))


def _arrange_levels(
    approximation: Any, levels: list[dict[str, Any]], axes: Sequence[int]
) -> _Layout:
    """Arranges `levels`, coarsest first. A decimated 2-D transform gets Mallat's nested layout."""
    rows = [
        [
            _Panel(subband, f"{_format_subband_name(key)}{len(levels) - index}", index)
            for key, subband in subbands.items()
            if subband is not None
        ]
        for index, subbands in enumerate(levels)
    ]
    approximation_panel = _Panel(approximation, f"A{len(levels)}", None)
    if len(axes) == 1:
        return _Layout(_arrange_grid([[approximation_panel], *rows]), axes)
    shapes = {np.shape(panel.subband) for row in rows for panel in row}
    if len(axes) > 2 or (len(levels) > 1 and shapes == {np.shape(approximation)}):
        return _Layout(
            _arrange_grid([[approximation_panel, *rows[0]], *([None, *row] for row in rows[1:])]),
            axes,
        )
    quadrants = {name: quadrant for name, *quadrant in _QUADRANTS.values()}
    panels = [approximation_panel._replace(height=0.5 ** len(rows), width=0.5 ** len(rows))]
    for index, row in enumerate(rows):
        side = 0.5 ** (len(rows) - index)
        for panel in row:
            top, left = (side * offset for offset in quadrants[panel.label[0]])
            panels.append(panel._replace(top=top, left=left, height=side, width=side))
    return _Layout(panels, axes)


def _format_subband_name(key: str) -> str:
    return _QUADRANTS[key][0] if key in _QUADRANTS else "D" if key == "d" else f"{key} "


def _arrange_dual_tree(coeffs: DualTreeCoefficients) -> _Layout:
    rows: list[list[_Panel | None]] = []
    for level, subbands in reversed(list(enumerate(map(np.asarray, coeffs.bandpass), 1))):
        names = (f"{degrees}°, {level}" for degrees in ORIENTATIONS)
        panels = map(_Panel, np.moveaxis(subbands, -2, 0), names, itertools.repeat(level))
        rows.append([None if rows else _Panel(coeffs.lowpass, "lowpass", None), *panels])
    return _Layout(_arrange_grid(rows), (-3, -2))


def _arrange_separable(result: FswavedecnResult) -> _Layout:
    keys = [(0,) * len(result.axes), *result.detail_keys()]
    panels = [_Panel(result[key], ", ".join(map(str, key)), sum(key) or None) for key in keys]
    return _Layout(_arrange_grid(_split_rows(panels, result.levels[0] + 1)), result.axes)


def _arrange_packets(x: np.ndarray, axes: Sequence[int]) -> _Layout:
    """Arranges the subbands in rows, or as one image if a signal has more than 16 of them."""
    try:
        axes, levels = packets.get_packet_layout(x.shape, axes)
    except InputError as error:
        raise InputError(
            f"One array is read as the result of packets. {error} For scatter, pass labels. For "
            "cwt, pass the frequencies too, as it returns them."
        ) from None
    subbands = np.moveaxis(x, max(axes), 0)
    if len(axes) == 1 and len(subbands) > _MAX_LINE_COUNT:
        return _Layout([_Panel(subbands, "bands, from the first at the top", 0)], (0, *axes))
    panels = [
        _Panel(subband, str(index), 0 if index else None) for index, subband in enumerate(subbands)
    ]
    count = len(subbands) if len(axes) == 1 else 2 ** (levels * len(axes) // 2)
    return _Layout(_arrange_grid(_split_rows(panels, count)), axes)


def _arrange_channels(x: np.ndarray, labels: Sequence[Any]) -> _Layout:
    """Scattering paths through the same levels share their scale. Other channels have their own."""
    get_image_size(x)
    if len(labels) != x.shape[-1]:
        raise InputError(f"Got {len(labels)} labels for the {x.shape[-1]} channels of {x.shape}.")
    panels = []
    for subband, label in zip(np.moveaxis(x, -1, 0), labels, strict=True):
        name, group = str(label), None
        if isinstance(label, ScatterLabel | ScatterPath):
            name, group = _describe_scattering_path(
                label, any(other.channel != label.channel for other in labels)
            )
        panels.append(_Panel(subband, name, group))
    return _Layout(_arrange_grid(_split_rows(panels, math.isqrt(len(panels)))), (-2, -1))


def _describe_scattering_path(
    label: ScatterLabel | ScatterPath, with_channel: bool
) -> tuple[str, Hashable]:
    """Returns a scattering channel's label and scale group."""
    steps = [f"{degrees}°" if degrees else "lowpass" for degrees in label.orientations]
    group: tuple[int, ...] = tuple(map(bool, label.orientations))
    if isinstance(label, ScatterPath):
        group = label.levels
        steps = [f"{step}, {level}" for step, level in zip(steps, group, strict=True)]
    name = f"{label.channel}: " * with_channel + ("\n".join(steps) or "lowpass")
    return name, group if any(group) else None


def _split_rows(panels: list[_Panel], count: int) -> list[list[_Panel]]:
    length = -(-len(panels) // count)
    return [panels[start : start + length] for start in range(0, len(panels), length)]


def _arrange_grid(rows: Sequence[Sequence[_Panel | None]]) -> list[_Panel]:
    height, width = 1 / len(rows), 1 / max(map(len, rows))
    return [
        panel._replace(top=i * height, left=j * width, height=height, width=width)
        for i, row in enumerate(rows)
        for j, panel in enumerate(row)
        if panel is not None
    ]


def _slice_for_display(subband: Any, axes: Sequence[int]) -> tuple[np.ndarray, str]:
    """Returns a slice of shape `(n,)`, `(h, w)` or `(h, w, 3)`, and a title with its index."""
    x = np.asarray(subband)
    x = np.abs(x) if np.iscomplexobj(x) else x.astype(float)
    axes = [axis + x.ndim for axis in check_axes(axes, x.shape)]
    displayed_axes = axes[-2:]
    if len(displayed_axes) == 2 and x.ndim - 1 not in axes and x.shape[-1] == 3:
        displayed_axes.append(x.ndim - 1)
    index_labels = [
        ":" if axis in displayed_axes else "middle" if axis in axes else "0"
        for axis in range(x.ndim)
    ]
    x = np.moveaxis(x, displayed_axes, range(-len(displayed_axes), 0))
    is_sliced = math.prod(x.shape[: -len(displayed_axes)]) > 1
    for index_label in filter(":".__ne__, index_labels):
        x = x[len(x) // 2 if index_label == "middle" else 0]
    return x, f"Each band at [{', '.join(index_labels)}]" if is_sliced else ""


def _draw_layout(layout: _Layout, ax: Axes) -> float:
    """Draws `layout` in `ax`, and returns its aspect ratio: height over width."""
    panels = [panel for panel in layout.panels if np.size(panel.subband)]
    views, titles = zip(
        *(_slice_for_display(panel.subband, layout.axes) for panel in panels), strict=True
    )
    groups = collections.defaultdict(list)
    for panel, view in zip(panels, views, strict=True):
        groups[panel.group].append(np.abs(view[np.isfinite(view)]))
    white_levels = {
        group: _compute_white_level(np.hstack(values)) for group, values in groups.items()
    }
    for panel, view in zip(panels, views, strict=True):
        if view.ndim == 1:
            heights = panel.top + panel.height * (0.92 - 0.84 * _normalize_range(view))
            ax.plot((np.arange(len(view)) + 0.5) / len(view), heights, "C0", linewidth=0.8)
        else:
            intensities = (
                _normalize_range(view)
                if panel.group is None
                else abs(view) / white_levels[panel.group]
            )
            right, bottom = panel.left + panel.width - _GAP, panel.top + panel.height - _GAP
            extent = (panel.left, right, bottom, panel.top)
            ax.imshow(intensities.clip(0, 1), "gray", vmin=0, vmax=1, extent=extent)
        if len(panels) <= _MAX_LABEL_COUNT and min(panel.height, panel.width) > 0.03:
            box = {"facecolor": "white", "alpha": 0.8, "pad": 1, "linewidth": 0}
            ax.text(panel.left + _GAP, panel.top + _GAP, panel.label, size=8, va="top", bbox=box)
    aspect = min(1.0, 0.1 * len(panels) + 0.3)
    if len(panels) > 1 and views[-1].ndim > 1:
        aspect = views[-1].shape[0] / views[-1].shape[1] * panels[-1].width / panels[-1].height
    aspect = float(np.clip(aspect, 1 / 8, 4))
    ax.set(xlim=(0, 1), ylim=(1, 0), aspect=aspect, title=titles[0])
    ax.set_axis_off()
    return aspect


def _compute_white_level(magnitudes: np.ndarray) -> float:
    """Returns the 99.5th percentile, so that outliers do not darken the other values."""
    return (np.percentile(magnitudes, 99.5) or magnitudes.max()) if magnitudes.any() else 1.0


def _normalize_range(x: np.ndarray) -> np.ndarray:
    """Maps the finite range of `x` to `[0, 1]`, and a constant to 0.5."""
    finite = x[np.isfinite(x)]
    span = np.ptp(finite) if finite.size else 0
    return (x - finite.min()) / span if span else np.where(np.isfinite(x), 0.5, np.nan)
