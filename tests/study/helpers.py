"""Helpers for the tests of studies."""

import csv

GAMMA = "svm.gamma"

PAIRED_NOTE = "a verdict needs 3 seeds, and it has 1"
"""The note of a variant with one seed, which it gets only if it is paired with the baseline."""


def read_rows(study_path, name="results.csv"):
    return list(csv.DictReader((study_path / name).read_text("utf-8").splitlines()))


def disable_plots(monkeypatch, keep_report_plots=False):
    """Drawing takes most of the time of a small study."""
    if not keep_report_plots:
        monkeypatch.setattr("wavejax.study.report.writer._draw_plots", lambda results: {})
    monkeypatch.setattr(
        "wavejax.training.run_directory.RunDirectory.write_plots", lambda self: None
    )


def record_calls(monkeypatch, module, name, before_call=lambda *arguments: None):
    """Wraps a function, and returns the list to which each call's arguments are appended."""
    function, calls = getattr(module, name), []

    def call_function(*arguments, **keywords):
        calls.append(arguments)
        before_call(*arguments)
        return function(*arguments, **keywords)

    monkeypatch.setattr(module, name, call_function)
    return calls
