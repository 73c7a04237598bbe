"""Cross-validation, and which variants are scored on the same images."""

import collections

import numpy as np
import pytest

from tests.helpers import (
    make_stripes,
    write_image,
    write_npz,
)
from tests.study.helpers import PAIRED_NOTE, record_calls
from wavejax.config import base_config
from wavejax.study import runner
from wavejax.study.directory import StudyDirectory
from wavejax.study.registration import StudyOptions
from wavejax.study.report import text
from wavejax.study.variants import expand_variants
from wavejax.study.verdicts import read_results
from wavejax.training.run_directory import RunDirectory


def test_folds_test_each_image_once_and_split_no_group(run_svm_study, tmp_path, monkeypatch):
    for index, (image, label) in enumerate(zip(*make_stripes(72, channels=3), strict=True)):
        write_image(tmp_path / "faces" / f"class{label}" / f"p{index // 6}_{index}.png", image)
    options = {"fields": {"data.group_pattern": r"(p\d+)_"}, "folds": 3, "seed_count": 2}

    def interrupt_third_run(config, path):
        if len(calls) == 3:
            raise KeyboardInterrupt

    calls = record_calls(monkeypatch, runner, "train_resolved", interrupt_third_run)
    with pytest.raises(KeyboardInterrupt):
        run_svm_study(tmp_path / "faces", **options)
    results = run_svm_study(tmp_path / "faces", **options)
    run_paths = {path for _, path in calls}
    assert (len(calls), len(run_paths)) == (7, 6)

    test_counts = collections.Counter()
    for directory in map(RunDirectory, run_paths):
        splits = directory.read_splits()
        groups = [set(splits.groups[indices]) for indices in splits.indices.values()]
        assert sum(map(len, groups)) == len(set.union(*groups)) == 12
        files = directory.read_predictions("test")["file"]
        test_counts.update((directory.path.name, file) for file in files)
    assert (len(test_counts), set(test_counts.values())) == (2 * 72, {1})
    assert text.describe_finding(results).startswith("On 72 cross-validated images in 12 groups")


def test_leave_one_group_out_excludes_the_sources_test_split(run_svm_study, tmp_path):
    (x, y), (test_x, test_y) = make_stripes(24), make_stripes(6, seed=1)
    arrays = {"train_images": x, "train_labels": y, "train_groups": np.arange(24) // 6}
    arrays |= {"test_images": test_x, "test_labels": test_y, "test_groups": np.full(6, 9)}
    np.savez(tmp_path / "groups.npz", **arrays)
    [variant] = run_svm_study(tmp_path / "groups.npz", folds="all", seed_count=1).variants
    tested_groups = [group for run in variant.runs for group in set(run.predictions["group"])]
    assert (sorted(tested_groups), variant.example_count) == (list("0123"), 24)


def test_only_variants_that_were_scored_on_the_same_images_are_paired(run_svm_study, data_path):
    vary = {"data.split_seed": [0, 4], "data.size": [12, 8]}
    _, resized, *resplit = run_svm_study(data_path, vary, seed_count=1).variants
    assert resized.note == PAIRED_NOTE
    assert ["other images" in variant.note for variant in resplit] == [True, True]


def test_sources_with_other_training_images_and_one_test_split_are_paired(run_svm_study, tmp_path):
    paths = [str(write_npz(tmp_path / f"{count}.npz", train=count)) for count in (30, 60)]
    overrides = {"model.name": "rbf_svm", "data.size": 12}
    variants = expand_variants(base_config(), overrides, {"data.path": paths})
    runner.run_study(tmp_path / "study", variants, StudyOptions(1, with_robustness=False))
    results = read_results(StudyDirectory(tmp_path / "study"), "test")
    assert results.variants[1].note == PAIRED_NOTE
