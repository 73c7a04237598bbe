"""Writes a study's report in every format, from its run directories alone."""

import csv
import logging
from pathlib import Path

from wavejax.files import write_atomically, write_csv
from wavejax.plotting.style import render_png
from wavejax.study.directory import StudyDirectory
from wavejax.study.report import formats, plots, tables, text
from wavejax.study.report.formats import Section
from wavejax.study.report.records import Record, make_records
from wavejax.study.verdicts import StudyResults, read_results

log = logging.getLogger(__name__)

_PLOT_FUNCTIONS = {
    "verdicts": plots.plot_verdicts,
    "trend": plots.plot_trend,
    "accuracy": plots.plot_score_against_size,
    "curves": plots.plot_learning_curves,
    "examples": plots.plot_examples,
    "robustness": plots.plot_robustness,
    "mistakes": plots.plot_misclassified_images,
}
_REPORT_FILES = (
    *(f"report.{name}.csv" for name in ("classes", "groups", "tuning")),
    *(f"report.{name}.png" for name in _PLOT_FUNCTIONS),
    *("report.md", "report.tex", "report.html", "runs.csv", "results.csv"),
)


def write_report(workdir: str | Path, split: str | None = None) -> list[Record]:
    """Writes the report's files, prints its main tables, and returns the rows of `results.csv`.

    An existing report on the other split is moved to a subdirectory named after that split.
    """
    study = StudyDirectory(workdir)
    study.read_manifest().resolve_split(split)  # A refused call leaves no lock file.
    with study.lock():  # The job of an array that ends last sees all runs.
        results = read_results(study, split)
        records, drawn_plots = make_records(results), _draw_plots(results)
        finding, warnings = text.describe_finding(results), text.list_warnings(results)
        summaries = tables.make_summary_tables(results, records["results.csv"])
        sections = [
            Section("Warnings", items=warnings),
            *summaries,
            Section("Training", plots=["curves"]),
            *tables.make_breakdown_tables(results, records),
            Section("Misclassified images", plots=["mistakes"]),
            *text.make_text_sections(results),
        ]
        title, commands = study.path.resolve().name, results.manifest.commands
        images = {name: render_png(plot.figure) for name, plot in drawn_plots.items()}
        page = formats.render_html(
            images,
            title=title,
            finding=finding,
            sections=sections,
            commands=commands,
            plots=drawn_plots,
            max_open_rows=max(12, len(results.variants)),
        )
        documents: dict[str, str | bytes] = {
            "report.html": page,
            "report.md": formats.render_markdown(title, finding, sections, commands),
            "report.tex": formats.render_latex(finding, summaries),
            **{f"report.{name}.png": png for name, png in images.items()},
        }
        _archive_other_report(study.path, results.split)
        for name in _REPORT_FILES:
            if name in documents:
                write_atomically(study.path / name, documents[name])
            elif rows := records.get(name):
                cells = (map(_round_cell, row.values()) for row in rows)
                write_csv(study.path / name, list(rows[0]), cells)
            else:
                (study.path / name).unlink(missing_ok=True)
    print(formats.render_text(summaries, [*(f"Warning: {line}" for line in warnings), finding]))
    print(f"\nThe full report is {Path(workdir) / 'report.html'}")
    return records["results.csv"]


def _draw_plots(results: StudyResults) -> dict[str, plots.Plot]:
    functions = _PLOT_FUNCTIONS.items() if results.scored_variants else ()
    return {name: plot for name, function in functions if (plot := function(results))}


def _round_cell(value: object) -> object:
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(f"{value:.6g}")
    return value


def _archive_other_report(study_path: Path, split: str) -> None:
    """Moves the other split's report to its subdirectory, and deletes this split's archive."""
    if not (results_file := study_path / "results.csv").is_file():
        return
    with results_file.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        previous_split = next(csv.DictReader(file), {}).get("split")
    if previous_split == split or previous_split not in ("validation", "test"):
        return
    archive, stale_archive = (study_path / f"{name}-report" for name in (previous_split, split))
    archive.mkdir(exist_ok=True)
    for name in _REPORT_FILES:
        (stale_archive / name).unlink(missing_ok=True)
        if (study_path / name).is_file():
            (study_path / name).replace(archive / name)
    if stale_archive.is_dir() and not any(stale_archive.iterdir()):
        stale_archive.rmdir()
    log.info("The %s report is now in %s", previous_split, archive)
