import os
import shutil
import sys
import unicodedata

import numpy as np
import pytest

from tests.data.helpers import (
    find_leaked_keys,
    get_split_names,
    load_source,
    make_tree,
    write_files,
)
from tests.helpers import make_stripes, write_class_directories, write_image
from wavejax import InputError

(X, Y), (TEST_X, TEST_Y) = make_stripes(30), make_stripes(9, seed=1)


def test_ignored_files_and_wrapper_directories_have_no_effect(tmp_path):
    names = ("ant", "bee hive", "café")
    clean = load_source(write_class_directories(tmp_path / "clean", names=names))
    decomposed = [unicodedata.normalize("NFD", name) for name in names]
    root = write_class_directories(tmp_path / "zip" / "messy", names=decomposed)
    for junk in (".DS_Store", "ant/Thumbs.db", "ant/._000.png", "ant/notes.txt", "README.md"):
        (root / junk).write_text("junk")
    for hidden in ("../__MACOSX/messy/ant", ".ipynb_checkpoints", "ant/.ipynb_checkpoints"):
        write_image(root / hidden / "copy.png", X[0])
    (root / "empty").mkdir()
    messy = load_source(tmp_path / "zip")
    assert messy.class_names == names
    assert messy.fingerprint == clean.fingerprint


@pytest.mark.parametrize("word", ["val", "valid", "Validation"])
def test_split_directories_with_a_class_that_one_lacks(word, tmp_path):
    write_class_directories(tmp_path / "train")
    shutil.rmtree(write_class_directories(tmp_path / word, 6, seed=1) / "ant")
    write_image(
        write_class_directories(tmp_path / "test", 9, seed=2) / "bee" / "large.png",
        np.ones((40, 30), bool),
    )
    dataset = load_source(tmp_path)
    assert [len(indices) for indices in dataset.splits.values()] == [30, 4, 10]
    assert set(dataset.targets[dataset.splits["validation"]]) == {1, 2}
    assert dataset.images.shape == (44, 12, 12, 3)


def test_a_class_may_be_called_train(tmp_path):
    assert load_source(write_class_directories(tmp_path, names=("bus", "train"))).class_names == (
        "bus",
        "train",
    )


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["test/loose.png", "test/ant/1.png"], "in no class directory"),
        (["loose.png"], "in no class directory"),
        (["holdout/ant/1.png"], "its role is unclear"),
        (["val/ant/1.png", "valid/ant/1.png"], "could be the validation split"),
        (["test/Ant/1.png"], "spell one class in two ways"),
    ],
)
def test_ambiguous_directories_are_rejected(extra, message, tmp_path):
    write_class_directories(tmp_path / "train")
    for name in extra:
        write_image(tmp_path / name, TEST_X[0])
    with pytest.raises(InputError, match=message):
        load_source(tmp_path)


def write_kdef(root):
    people = [f"{sex}{number}" for sex in "FM" for number in range(27, 35)]
    names = [
        f"{s}{p}{e}{v}" for p in people for s in "AB" for e in ("SA", "SU") for v in ("HL", "HR")
    ]
    pixels, _ = make_stripes(len(names), size=16)
    for name, image in zip(names, pixels, strict=True):
        blank = name in ("AF27SAHL", "BM34SUHR")
        saved = {"AF31SAHL": "AF31V", "AM31SUHR": "AM31H"}.get(name, name)
        write_image(root / "KDEF" / name[:4] / f"{saved}.JPG", image * (not blank))
    write_image(root / "AKDEF" / "FEMALE" / "FSAS.JPG", pixels[0])
    write_image(root / "KDEFmap" / "AF27.JPG", pixels[1])
    return np.array([name[1:4] for name in sorted(names)])


def test_kdef_keeps_people_apart_and_reports_its_faults(tmp_path, caplog):
    people = write_kdef(tmp_path / "KDEF_and_AKDEF")
    dataset = load_source(tmp_path, name="kdef")
    assert (dataset.names[1], dataset.groups[1]) == ("AF27/AF27SAHR.JPG", "F27")
    assert dataset.class_names == ("sad", "surprised")
    assert np.bincount(dataset.targets).tolist() == [64, 64]
    assert sum(map(len, dataset.splits.values())) == 126
    assert [len(set(people[indices])) for indices in dataset.splits.values()] == [12, 1, 3]
    for part in ("AF31V.JPG as AF31SAHL", "AM31H.JPG as AM31SUHR", "2 blank frames: AF27SAHL.JPG"):
        assert part in caplog.text
    random = load_source(tmp_path, split="random")
    assert set(people[random.splits["train"]]) & set(people[random.splits["test"]])


def test_kdef_without_data_says_where_to_get_it_and_where_to_put_it():
    with pytest.raises(InputError, match=r"(?s)kdef\.se.*downloads.kdef.*data\.path"):
        load_source("", name="kdef")


def test_tiny_imagenet(tmp_path):
    (tmp_path / "wnids.txt").write_text("n02\nn01\nn03\n")
    for number, (image, label) in enumerate(zip(X, Y, strict=True)):
        write_image(tmp_path / "train" / f"n0{label + 1}" / "images" / f"{number}.JPEG", image)
    for number in range(2):
        write_image(tmp_path / "val" / "images" / f"val_{number}.JPEG", TEST_X[number])
    write_image(tmp_path / "test" / "images" / "test_0.JPEG", TEST_X[5])
    lines = "val_0.JPEG\tn03\t0\t0\t9\t9\r\nval_1.JPEG\tn01\t0\t0\t9\t9\r\n"
    (tmp_path / "val" / "val_annotations.txt").write_text(lines)
    dataset = load_source(tmp_path)
    assert dataset.class_names == ("n01", "n02", "n03")
    assert dataset.targets[dataset.splits["test"]].tolist() == [2, 0]
    assert len(dataset.targets) == 32


@pytest.mark.parametrize("directory", ["{emotion}", "", "all/{emotion}", "{view}"])
def test_kdef_names_give_the_person_in_any_layout(directory, tmp_path):
    write_kdef(tmp_path / "archive")
    for file in tmp_path.glob("archive/KDEF/*/????????.JPG"):
        subdirectory = directory.format(
            emotion=file.stem[4:6], view=file.stem[6:], person=file.stem[1:4]
        )
        (tmp_path / "sorted" / subdirectory).mkdir(parents=True, exist_ok=True)
        file.rename(tmp_path / "sorted" / subdirectory / file.name.lower())
    dataset = load_source(tmp_path / "sorted")
    classes = {"": ("sad", "surprised"), "{view}": ("HL", "HR")}
    assert dataset.class_names == classes.get(directory, ("SA", "SU"))
    assert not find_leaked_keys(dataset, lambda name: name[-11:-8])
    assert sum(map(len, dataset.splits.values())) == 124


def test_kdefs_extras_are_no_classes_beside_sorted_photos(tmp_path):
    write_kdef(tmp_path)
    for file in list(tmp_path.glob("KDEF/*/????????.JPG")):
        (tmp_path / "KDEF" / file.stem[4:6]).mkdir(exist_ok=True)
        file.rename(tmp_path / "KDEF" / file.stem[4:6] / file.name)
    for file in list(tmp_path.glob("KDEF/*/?????.JPG")):
        file.unlink()
    assert load_source(tmp_path).class_names == ("SA", "SU")


def test_a_directory_with_no_kdef_files_is_not_kdef(tmp_path):
    with pytest.raises(InputError, match="no file has a KDEF name"):
        load_source(write_class_directories(tmp_path), name="kdef")


@pytest.mark.parametrize(
    "names",
    [
        make_tree("training_set test_set", "cats dogs"),
        make_tree("Train TestData", "cats dogs"),
        make_tree("seg_train/seg_train seg_test/seg_test", "cats dogs")
        + make_tree("seg_pred/seg_pred"),
        make_tree("data/1-train/images data/2-test/images", "cats dogs"),
        make_tree("cats dogs", "train test"),
    ],
)
def test_splits_under_other_names(names, tmp_path):
    dataset = load_source(write_files(tmp_path, names))
    assert dataset.class_names == ("cats", "dogs")
    assert [len(indices) for indices in dataset.splits.values()] == [8, 2, 10]
    assert all("test" in name.lower() for name in get_split_names(dataset, "test"))


@pytest.mark.parametrize(
    "directory", ["test/unknown", "test", "test/test", "test/images", "unlabeled"]
)
def test_images_without_labels_are_not_scored(directory, tmp_path, caplog):
    dataset = load_source(
        write_files(tmp_path, make_tree("train", "cats dogs") + make_tree(directory))
    )
    assert dataset.class_names == ("cats", "dogs")
    assert [len(indices) for indices in dataset.splits.values()] == [6, 2, 2]
    assert "which have no labels" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (make_tree("train test"), "have no label(?s:.*)csv"),
        (make_tree("cats dogs test_images"), "test_images is named for a split"),
        (make_tree("cats dogs val"), "val is named for a split"),
        (make_tree("cats dogs", "new") + make_tree("cats/new/test"), "layout=class"),
        (make_tree("train test", "a b") + make_tree("train/a/test"), "test is named for a split"),
        (make_tree("train val extra"), "role is unclear"),
        (make_tree("images"), "have no label"),
        (make_tree("train"), "have no label"),
        (make_tree("images masks"), "not like a class"),
        (make_tree("fold1 fold2 fold3"), "not like a class"),
        (make_tree("Site_A Site_B"), "not like a class"),
        (make_tree("paris_hospital rome_hospital"), "not like a class"),
        (make_tree("train test cats dogs birds"), "role is unclear"),
        (
            make_tree("pets", "cat dog", count=20) + make_tree("docs", count=2),
            "holds the class directories",
        ),
        (make_tree("fold1 fold2", "cat dog"), "layout=group/class"),
        (make_tree("paris rome oslo", "cat dog"), "layout=group/class"),
        (make_tree("paris", "cat dog") + make_tree("rome", "Cat bird"), "layout=group/class"),
        (make_tree("A B", "0 1 2"), "layout=group/class"),
        (make_tree("covid normal", "images masks"), "layout=class/images"),
        (make_tree("train test", "paris rome", "cat dog"), "layout=split/group/class"),
        (make_tree("fold1 fold2", "train test", "cat dog"), "splits of its own"),
        (make_tree("train_cats train_dogs test_cats test_dogs"), "could be the test split"),
        (make_tree("train", "cat dog") + make_tree("test", "cats dogs"), "Is it 'cat'"),
        (
            make_tree("train", "cat dog") + make_tree("test", "0 1"),
            "not among the training classes",
        ),
        (
            make_tree("train test", "cat dog") + make_tree("test/unknown"),
            "not among the training classes",
        ),
    ],
)
def test_directories_that_may_not_be_classes_are_rejected(names, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_source(write_files(tmp_path, names))


@pytest.mark.parametrize(
    "classes",
    [
        "bullet_train test_tube bus car lamp",
        "s1 s2 s3",
        "0 1 10",
        "mask no_mask",
        "valid invalid",
        "glass paper unsorted_waste",
        "a-1 a_1 A1",
    ],
)
def test_classes_with_suspicious_names_are_classes(classes, tmp_path):
    assert set(load_source(write_files(tmp_path, make_tree(classes))).class_names) == set(
        classes.split()
    )


def test_a_test_directory_within_a_class_is_the_test_split(tmp_path):
    names = make_tree("cat dog", count=20) + make_tree("cat dog", "test", count=12)
    dataset = load_source(write_files(tmp_path, names))
    assert get_split_names(dataset, "test") == set(names[40:])
    assert sum(map(len, dataset.splits.values())) == 64


def test_layout_resolves_an_ambiguous_tree(tmp_path):
    write_files(tmp_path, make_tree("a b c d e", "cat dog", "images masks", count=3))
    dataset = load_source(tmp_path, layout="group/class/images")
    assert dataset.class_names == ("cat", "dog")
    assert len(dataset.names) == 30
    assert not find_leaked_keys(dataset, lambda name: name[0])
    assert load_source(tmp_path, layout="class").class_names == tuple("abcde")
    with pytest.raises(InputError, match="names each level"):
        load_source(tmp_path, layout="clas")


def test_runs_inside_the_source_are_not_a_class(tmp_path):
    first = load_source(write_class_directories(tmp_path))
    write_files(tmp_path, ["runs/one/curves.png", "runs/two/plot.png"])
    (tmp_path / "runs" / "one" / "config.json").write_text('{"wavejax_version": "0.1.0"}')
    (tmp_path / "runs" / "two" / "study.json").write_text("{}")
    assert load_source(tmp_path).fingerprint == first.fingerprint


def test_links_are_followed_once(tmp_path):
    root = write_class_directories(tmp_path / "data")
    first = load_source(root)
    (root / "ant" / "loop").symlink_to(root / "ant")
    (root / "ant" / "up").symlink_to(tmp_path)
    (root / "alias").symlink_to(root / "cat")
    (root / "bee").symlink_to((root / "bee").rename(tmp_path / "elsewhere"))
    assert load_source(root).fingerprint == first.fingerprint


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_in_latin_1(tmp_path):
    dataset = load_source(
        write_class_directories(tmp_path, names=("ant", os.fsdecode("café".encode("latin-1"))))
    )
    assert dataset.class_names == ("ant", "café")
    assert dataset.names[-1] == "café/029.png"
