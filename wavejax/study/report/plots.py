"""The plots of a report. A function returns `None` if the study has nothing for it to show."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from matplotlib.transforms import ScaledTranslation

from wavejax.plotting.style import COLOURS, create_figure
from wavejax.study import measurements, robustness, run_results
from wavejax.study.report.formats import format_heading, get_difference_unit, get_scale
from wavejax.study.report.text import is_number
from wavejax.study.statistics import Interval
from wavejax.study.variants import format_label
from wavejax.study.verdicts import StudyResults
from wavejax.tasks import Metric
from wavejax.tasks.classification import ACCURACY

type Style = dict[str, Any]
type _Point = tuple[float, ...]

_MAX_IMAGE_VARIANTS = 12
_MAX_HEIGHT_INCHES = 40
_REFERENCE_LINE: Style = {"color": "#555555", "lw": 1, "ls": "--"}


class Plot(NamedTuple):
    """A figure and its caption."""

    figure: Figure
    caption: str


class _Panel(NamedTuple):
    """Curves by label. A point is its x, its y, and the limits of a band around it, or NaN."""

    x_label: str
    y_label: str
    curves: Mapping[str, Sequence[_Point]]


def plot_verdicts(results: StudyResults) -> Plot:
    """Plots each variant's score and its seeds' scores, beside its difference from the baseline."""
    metric, variants = results.primary_metric, results.scored_variants
    styles, scale = _assign_styles(v.label for v in results.variants), get_scale(metric)
    has_tests = any(variant.p_value is not None for variant in variants)
    height = min(_MAX_HEIGHT_INCHES, 0.36 * len(variants) + 1)
    with create_figure(9 if has_tests else 6, height) as figure:
        panels = figure.subplots(1, 1 + has_tests, sharey=True, squeeze=False)[0]
        score_axes, difference_axes = panels[0], panels[-1]
        for row, variant in enumerate(variants):
            style = styles[variant.label]
            mean, errors = _to_error_bar(variant.estimate_score(metric), metric)
            score_axes.errorbar(mean, row, xerr=errors, capsize=3, **style)
            seed_scores = scale * np.array(list(variant.compute_seed_scores(metric).values()))
            rows = [row + 0.25] * len(seed_scores)
            score_axes.plot(seed_scores, rows, ".", c=style["color"], alpha=0.4)
            if variant.p_value is not None:
                mean, errors = _to_error_bar(variant.difference, metric)
                difference_axes.errorbar(mean, row, xerr=errors, capsize=3, **style)
            if has_tests:
                transform = difference_axes.get_yaxis_transform()
                difference_axes.text(1.03, row, variant.verdict, va="center", transform=transform)
        scores, (left, right) = variants[0].get_scores(metric), score_axes.get_xlim()
        margin = (right - left) / 4
        if scores and left - margin < scale * scores.trivial_mean < right + margin:
            score_axes.axvline(scale * scores.trivial_mean, **_REFERENCE_LINE)
        score_axes.set_yticks(range(len(variants)), [_truncate(v.label) for v in variants])
        score_axes.set_xlabel(format_heading(results.title, metric.unit))
        score_axes.set_ylim(len(variants) - 0.4, -0.6)
        if has_tests:
            heading = f"Difference from {_truncate(results.variants[0].label, 24)}"
            difference_axes.axvline(0, **_REFERENCE_LINE)
            difference_axes.set_xlabel(format_heading(heading, get_difference_unit(metric)))
    caption = "Bars are the table's intervals, and faint dots are single seeds."
    return Plot(figure, f"{caption} A dashed line among the scores is the trivial baseline.")


def plot_score_against_size(results: StudyResults) -> Plot:
    """Plots each variant's score against its parameter count."""
    metric, variants = results.primary_metric, results.scored_variants
    styles = _assign_styles(variant.label for variant in results.variants)
    sizes = [variant.average_measurement("parameters") or 0 for variant in variants]
    with create_figure(7, 3.4) as figure:
        axes = figure.subplots()
        for index, (variant, size) in enumerate(zip(variants, sizes, strict=True)):
            score = variant.estimate_score(metric)
            offset = sizes[:index].count(size) - (sizes.count(size) - 1) / 2
            shift = ScaledTranslation(offset * 8 / 72, 0, figure.dpi_scale_trans)
            style: Style = styles[variant.label] | {"transform": axes.transData + shift}
            axes.update_datalim([(size, value) for value in _scale_interval(score, metric)])
            axes.errorbar(size, *_to_error_bar(score, metric), capsize=3, ls="", **style)
        if max(sizes) > 20 * min(sizes) > 0:
            axes.set_xscale("log")
        axes.margins(0.15, 0.08)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set(xlabel="Parameters", ylabel=format_heading(results.title, metric.unit))
        _add_legend(figure, {variant.label: styles[variant.label] for variant in variants})
    caption = "The score against size, with 95% intervals. Equal sizes are drawn side by side."
    return Plot(figure, caption)


def plot_trend(results: StudyResults) -> Plot | None:
    """Plots the score against the numeric field with the most values. Other fields give curves."""
    metric, values_by_key = results.primary_metric, dict[str, set[float]]()
    for variant in results.scored_variants:
        for key, value in variant.entry.varied.items():
            if is_number(value):
                values_by_key.setdefault(key, set()).add(value)
    key = max(values_by_key, key=lambda key: len(values_by_key[key]), default="")
    if len(ticks := sorted(values_by_key.get(key, ()))) < 2:
        return None
    curves: dict[str, list[_Point]] = {}
    for variant in results.scored_variants:
        other_fields = dict(variant.entry.varied)
        if is_number(value := other_fields.pop(key, None)):
            point = value, *_scale_interval(variant.estimate_score(metric), metric)
            curves.setdefault(format_label(other_fields), []).append(point)
    figure = _plot_panels([_Panel(key, format_heading(results.title, metric.unit), curves)], curves)
    if ticks[-1] >= 8 * ticks[0] > 0:
        figure.axes[0].set_xscale("log")
    if len(ticks) <= 12:
        figure.axes[0].set_xticks(ticks, [f"{tick:,g}" for tick in ticks])
        figure.axes[0].minorticks_off()
    return Plot(figure, f"The score against {key}, with 95% intervals.")


def plot_learning_curves(results: StudyResults) -> Plot | None:
    """Plots the training loss and the validation score of each epoch."""

    def make_panel(heading: str, key: str, scale: float) -> _Panel:
        curves: dict[str, list[_Point]] = {}
        for variant in results.scored_variants:
            for rows in zip(*(run.history for run in variant.runs if run.history), strict=False):
                if values := [scale * row[key] for row in rows if row.get(key) is not None]:
                    point = rows[0]["epoch"], sum(values) / len(values), min(values), max(values)
                    curves.setdefault(variant.label, []).append(point)
        return _Panel("Epoch", heading, curves)

    metric = results.metrics[0]
    if not (panels := [make_panel("Training loss", "train_loss", 1)])[0].curves:
        return None
    heading = format_heading(f"Validation {metric.label}", metric.unit)
    panels.append(make_panel(heading, f"validation_{metric.name}", get_scale(metric)))
    figure = _plot_panels([p for p in panels if p.curves], (v.label for v in results.variants))
    if (loss_axes := figure.axes[0]).dataLim.y1 > 20 * loss_axes.dataLim.y0 > 0:
        loss_axes.set_yscale("log")
        loss_axes.yaxis.set_major_formatter("{x:g}")
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    return Plot(figure, "Learning curves: the mean over runs, and their range.")


def plot_robustness(results: StudyResults) -> Plot | None:
    """Plots a classifier's accuracy against the severity of each corruption."""
    variants = [v for v in results.variants if v.average_measurement("clean_accuracy") is not None]
    if not variants:
        return None
    panels = []
    for kind, corruption in robustness.CORRUPTIONS.items():
        names = {s: robustness.ACCURACY_NAMES[kind, s] for s in corruption.severities}
        curves = {
            variant.label: [
                (severity, *_scale_interval(Interval(variant.average_measurement(name)), ACCURACY))
                for severity, name in ({0: "clean_accuracy"} | names).items()
            ]
            for variant in variants
        }
        panels.append(_Panel(corruption.axis_label, "Accuracy (%)", curves))
    figure = _plot_panels(panels, (variant.label for variant in results.variants))
    return Plot(figure, "Accuracy against the severity of each corruption.")


def plot_examples(results: StudyResults) -> Plot | None:
    """Plots the inputs and targets that the task rendered, beside each variant's outputs."""
    columns: list[list[tuple[np.ndarray, str]]] = []
    shown_inputs = np.empty(0)
    for variant in results.scored_variants[:_MAX_IMAGE_VARIANTS]:
        run = next(iter(variant.complete_seeds.values()))[0]
        if (file := run_results.get_evaluation_file(run.path, results.split, "npz")).is_file():
            with np.load(file) as images:
                labels = {"output": _truncate(variant.label, 22)}
                # A variant with other data, such as another noise level, shows its own inputs.
                if not np.array_equal(images["input"], shown_inputs):
                    shown_inputs, labels = (
                        images["input"],
                        {"target": "Target", "input": "Input"} | labels,
                    )
                columns += [
                    [(image, text) for image in images[name]] for name, text in labels.items()
                ]
    rows = [("", row) for row in zip(*columns, strict=False)]
    return _plot_images(rows, len(columns), "Enlarged crops from each variant's first seed.")


def plot_misclassified_images(results: StudyResults) -> Plot | None:
    """Plots a row of misclassified images for each variant."""
    rows = []
    for variant in results.scored_variants[:_MAX_IMAGE_VARIANTS]:
        run_paths = [run.path for run in next(iter(variant.complete_seeds.values()))]
        images = []
        for thumbnail, file, label, predicted, _ in measurements.read_errors(
            run_paths, results.split
        ):
            lines = file.split("/")[-1], f"true: {label}", f"predicted: {predicted}"
            images.append((thumbnail, "\n".join(_truncate(line, 22) for line in lines)))
        if images:
            rows.append((variant.label, images))
    caption = "The errors that each variant's first seed made with the highest scores."
    return _plot_images(rows, measurements.MAX_ERROR_COUNT, caption)


def _plot_panels(panels: Sequence[_Panel], labels: Iterable[str]) -> Figure:
    """Plots panels side by side, with one legend. The order of `labels` sets their styles."""
    styles = _assign_styles(labels)
    with create_figure(4.5 + 2 * len(panels), 3.4) as figure:
        is_shared = len({panel.y_label for panel in panels}) == 1
        grid = figure.subplots(1, len(panels), sharey=is_shared, squeeze=False)[0]
        for axes, panel in zip(grid, panels, strict=True):
            for label, points in panel.curves.items():
                x, y, low, high = np.transpose(sorted(points))
                axes.plot(x, y, ms=4, markevery=max(1, len(x) // 10), **styles[label])
                axes.fill_between(x, low, high, fc=styles[label]["color"], alpha=0.15)
            axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
            if is_shared:
                axes.label_outer()
        _add_legend(figure, {label: styles[label] for label in panels[0].curves if label})
    return figure


def _plot_images(
    rows: Sequence[tuple[str, Sequence[tuple[np.ndarray, str]]]], column_count: int, caption: str
) -> Plot | None:
    """Plots titled rows of uint8 images, each with its text below it."""
    if not rows:
        return None
    size = min(2, 10 / column_count)
    with create_figure(size * column_count, (size + 0.6) * len(rows)) as figure:
        for axes, (title, images) in zip(
            figure.subplots(len(rows), squeeze=False)[:, 0], rows, strict=True
        ):
            for column, (image, text) in enumerate(images):
                height, width = 0.95 * np.divide(image.shape[:2], max(image.shape[:2]))
                extent = column - width / 2, column + width / 2, 0, height
                axes.imshow(image, "gray", vmin=0, vmax=255, extent=extent, interpolation="nearest")
                axes.text(column, -0.03, text, ha="center", va="top", size=4.5 + 2 * size)
            axes.set(xlim=(-0.5, column_count - 0.5), ylim=(0, 0.95))
            axes.set_title(_truncate(title, 80), loc="left")
            axes.axis("off")
    return Plot(figure, caption)


def _assign_styles(labels: Iterable[str]) -> dict[str, Style]:
    """Returns a colour and a marker for each label, which it keeps in every plot."""
    styles = zip(labels, itertools.cycle(COLOURS), itertools.cycle("osD^vPX"))
    return {label: {"color": color, "marker": marker} for label, color, marker in styles}


def _add_legend(figure: Figure, styles: Mapping[str, Style]) -> None:
    """Adds a legend beside the axes, and makes the figure tall enough for it."""
    if styles:
        lines = [Line2D([], [], **style) for style in styles.values()]
        figure.legend(lines, list(map(_truncate, styles)), loc="outside right upper")
        height = np.clip(0.23 * len(styles) + 0.4, figure.get_figheight(), _MAX_HEIGHT_INCHES)
        figure.set_figheight(height)


def _truncate(label: str, max_length: int = 36) -> str:
    return label if len(label) <= max_length else label[: max_length - 1] + "…"


def _scale_interval(interval: Interval, metric: Metric) -> np.ndarray:
    """Returns a mean and its limits in display units, with NaN for a missing value."""
    return get_scale(metric) * np.array(interval, float)


def _to_error_bar(interval: Interval, metric: Metric) -> tuple[float, np.ndarray]:
    mean, low, high = _scale_interval(interval, metric)
    return mean, np.abs([[mean - low], [high - mean]])
