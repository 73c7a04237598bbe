"""The benchmarks' stored results. Nothing here is timed, and nothing needs PyTorch."""

import pytest

from benchmarks import pages, report


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "DOCS", tmp_path)
    monkeypatch.setattr(pages, "RESULTS", tmp_path)
    path = tmp_path / "speed.md"
    path.write_text("<!-- peers -->\n<!-- end -->\n")
    return path


def test_partial_run_keeps_other_rows_and_their_machine(page, monkeypatch):
    def store_case(work, machine, eager_milliseconds):
        monkeypatch.setattr(pages, "describe_machine", lambda packages: machine)
        times = [("wavejax", "compiled", 2.0), ("ptwt", "compiled", 9.0)]
        times.append(("ptwt", "eager", eager_milliseconds))
        rows = [report.Measurement("peers", work, "1x8x8x1", *labels) for labels in times]
        report.store_measurements("cpu", rows)

    store_case("a", "Old machine.", 5.0)
    store_case("b", "Old machine.", 5.0)
    store_case("b", "New machine.", 12.0)
    lines = page.read_text().splitlines()
    assert [line.replace("|", " ").split() for line in lines if line.startswith("| `")] == [
        ["`a`", "1x8x8x1", "2", "5", "2.5", "ptwt", "eager", "1"],
        ["`b`", "1x8x8x1", "2", "9", "4.5", "ptwt", "compiled", "2"],
    ]
    assert {"1. Old machine.", "2. New machine."} <= set(lines)


def test_missing_section_is_an_error(page):
    with pytest.raises(LookupError, match="epochs"):
        pages.replace_section(page.name, "epochs", "text")
