"""The files of a report."""

import dataclasses
import html
import json
import re
import shutil

import numpy as np

import wavejax
from tests.study.helpers import disable_plots, read_rows
from wavejax.cli import main
from wavejax.config import base_config
from wavejax.study.directory import StudyDirectory
from wavejax.study.report import plots
from wavejax.study.verdicts import read_results
from wavejax.tasks.classification import ACCURACY


def test_a_duplicate_variant_is_not_called_different(study_path):
    first, duplicate = read_rows(study_path)
    cells = [duplicate[name] for name in ("variant", "verdict", "difference")]
    assert cells == ["max (twin)", "no clear difference", "0"]
    assert float(duplicate["difference_low"]) < 0 < float(duplicate["difference_high"])
    assert 0 < float(first["accuracy_low"]) < float(first["accuracy_high"]) <= 1
    cells = [first[name] for name in ("split", "examples", "parameters", "multiplies")]
    assert cells == ["validation", "12", "479", "5616"]


def test_the_report_is_self_contained(study_path):
    first = read_rows(study_path)[0]
    assert 0 < float(first["latency_seconds"]) < 1
    assert float(first["peak_bytes"]) >= 4 * 479 + 12 * 12
    assert all(first[f"blur_{sigma}_accuracy"] for sigma in (0.5, 1, 2))
    page = html.unescape((study_path / "report.html").read_text("utf-8"))
    for phrase in (
        "On 12 validation images, there is no clear difference in accuracy between max and max (",
        "3 classes: 0 (47), 1 (47), 2 (47)",
        "learning_rate=0.01",
        "--vary model.pool=max,max --seeds 3",
    ):
        assert phrase in page
    assert page.count("data:image/png") == len(list(study_path.glob("report.*.png"))) >= 4


def test_the_test_split_is_shown_only_on_request_and_both_reports_stay(study_copy, capsys):
    for file in study_copy.glob("*/*/predictions.csv"):  # Every test prediction becomes wrong.
        file.write_text(re.sub(r",test,(\d),\d,", r",test,\1,none,", file.read_text()))
    before = (study_copy / "results.csv").read_text()
    assert main(["report", str(study_copy)]) == 0
    assert (study_copy / "results.csv").read_text() == before
    assert main(["report", str(study_copy), "--split", "test"]) == 0
    assert "no verdict on 21 test images" in capsys.readouterr().out
    assert read_rows(study_copy)[0]["accuracy"] == "0"
    assert (study_copy / "validation-report" / "results.csv").read_text() == before
    assert main(["report", str(study_copy)]) == 0
    assert [path.name for path in study_copy.glob("*-report")] == ["test-report"]


def test_a_varied_number_gives_a_curve(run_svm_study, data_path):
    vary = {"data.train_per_class": [4, 30, 10]}
    results = run_svm_study(data_path, vary, split="test", seed_count=1)
    [line] = plots.plot_trend(results).figure.axes[0].lines
    accuracies = [100 * results.variants[i].estimate_score(ACCURACY).mean for i in (0, 2, 1)]
    assert line.get_xydata().T.tolist() == [[4, 10, 30], accuracies]


def test_imbalanced_classes_get_a_verdict_and_a_recipe_of_used_fields(tmp_path, monkeypatch):
    """The class means differ by a little under three standard deviations of the brightness."""
    disable_plots(monkeypatch)
    generator, labels = np.random.RandomState(0), (np.arange(600) % 20 == 0).astype(int)
    brightness = generator.normal(100 + 25 * labels, 10).reshape(-1, 1, 1, 1)
    images = (brightness + generator.normal(0, 2, (600, 8, 8, 1))).astype(np.uint8)
    np.savez(tmp_path / "rare.npz", images=images, labels=labels)
    overrides = {"data.path": tmp_path / "rare.npz", "data.size": 8, "data.test_fraction": 0.5}
    overrides |= {"model.name": "rbf_svm", "train.class_weights": "balanced"}
    rows = wavejax.study.compare(
        base_config(),
        {"svm.c": [1, 2]},
        overrides=overrides,
        split="test",
        workdir=tmp_path / "study",
        robustness=False,
    )
    assert rows[1]["accuracy"] < rows[1]["majority_accuracy"]
    assert [row["verdict"] for row in rows] == ["baseline", "no clear difference"]
    recipe = (tmp_path / "study" / "report.md").read_text("utf-8").partition("## Recipe")[2]
    recipe = recipe.partition("##")[0].replace("\\", "")
    assert "class_weights=balanced" in recipe
    assert not re.findall(
        "name=digits|optimizer|epochs|learning_rate|batch_size|flip|tuning", recipe
    )


def test_a_study_with_no_finished_run_has_a_report(run_compare, tmp_path):
    assert run_compare(tmp_path, "--seeds=1", "--share=1/2") == 0
    [row] = read_rows(tmp_path)
    assert (row["verdict"], row["accuracy"], row["macro_f1"]) == ("pending", "", "")


def test_labels_are_escaped_in_every_format(study_path, tmp_path):
    path = shutil.copytree(study_path, tmp_path / "copy")
    manifest = json.loads((path / "study.json").read_text())
    for entry, label in zip(manifest["variants"], ("<b>&_%|$x^$", "=1+1"), strict=True):
        entry["label"] = label
    (path / "study.json").write_text(json.dumps(manifest))
    assert main(["report", str(path)]) == 0
    page, markdown, latex = (
        (path / f"report.{suffix}").read_text("utf-8") for suffix in ("html", "md", "tex")
    )
    assert html.escape("<b>&_%|$x^$") in page
    assert "<b>" not in page + markdown
    assert "://" not in page
    assert r"&lt;b&gt;&amp;\_%\|\$x^\$" in markdown
    assert r"\textless{}b\textgreater{}\&\_\%\textbar{}\$x\textasciicircum{}\$ " in latex
    assert not re.search(r"\\hline|\n\n.*&", latex)
    assert [row["variant"] for row in read_rows(path)] == ["<b>&_%|$x^$", "'=1+1"]


def test_a_legend_keeps_a_label_with_a_leading_underscore(study_path):
    results = read_results(StudyDirectory(study_path))
    results.variants[0].entry = dataclasses.replace(results.variants[0].entry, label="_private")
    [legend] = plots.plot_learning_curves(results).figure.legends
    assert [label.get_text() for label in legend.get_texts()] == ["_private", "max (twin)"]
