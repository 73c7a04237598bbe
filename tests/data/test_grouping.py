"""Subjects and copies stay in one split, whatever the files are named."""

import hashlib
import itertools
import random
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from tests.data.helpers import (
    find_leaked_keys,
    load_source,
    make_settings,
    make_smooth_images,
    make_tree,
    write_files,
)
from tests.helpers import write_image
from wavejax import InputError
from wavejax.data.collection import load_collection
from wavejax.data.dataset import draw_splits
from wavejax.data.images import ImageSpec
from wavejax.data.manifest import Manifest, encode_splits

SETTINGS = make_settings()
NAMES = [
    "Anna",
    "Ben",
    "Cleo",
    "Dirk",
    "Eva",
    "Finn",
    "Gia",
    "Hugo",
    "Ida",
    "Jon",
    "Kim",
    "Lea",
    "Max",
    "Noor",
    "Ole",
    "Pia",
    "Raj",
    "Sam",
    "Tom",
    "Uma",
]
TEN_CLASSES = tuple("abcdefghij")


def group_names(names):
    """Groups distinct images with these `[SPLIT/]CLASS/...` names, without writing files."""
    parts = [name.split("/") for name in names]
    parts = [p if p[0] in ("train", "test") else ["train", *p] for p in parts]
    class_names, labels = np.unique([p[1] for p in parts], return_inverse=True)
    count, splits = len(names), encode_splits([p[0] for p in parts])
    manifest = Manifest(names, labels, tuple(class_names), splits, [""] * count, names)
    images = ImageSpec(None, None).convert_batch(np.zeros((1, 2, 2, 1), np.uint8))
    images = images._make(field.repeat(count, 0) for field in images)
    images = images._replace(digests=np.arange(count), ranges=np.tile([0, 255], (count, 1)))
    return load_collection(manifest, None, SETTINGS, images._replace(moments=images.moments + 99))


def expand_pattern(pattern, subjects=12, repeats=3, classes=("cat", "dog"), splits=("",)):
    """Returns the names that a pattern gives, and the subject index of each."""
    rows = list(itertools.product(*map(range, (len(splits), len(classes), subjects, repeats))))
    names = [
        f"{splits[split]}{classes[label]}/{pattern}.jpg".format(
            s=s,
            r=r,
            c=classes[label],
            label=label,
            n=s * repeats + r,
            in_class=s + 100 * label,
            in_split=s + 100 * split,
            name=NAMES[(s + 10 * label) % len(NAMES)],
            letter="abcdefghijkl"[r],
            modality=["T1", "T2", "FLAIR", "T1ce"][r % 4],
            hash=hashlib.sha256(b"%d" % index).hexdigest()[:12],
        )
        for index, (split, label, s, r) in enumerate(rows)
    ]
    return names, [row[2] for row in rows]


@pytest.mark.parametrize(
    ("pattern", "options", "group_count"),
    [
        ("{s:03}_{letter}", {}, 12),
        ("{s:03}_{c}", {"repeats": 1}, 12),
        ("{s:03}", {"repeats": 1}, 12),
        ("S{s:03}_00{label}_0000{r}", {}, 12),
        ("{s}{letter}", {}, 12),
        ("P{s}_{letter}", {"subjects": 8}, 8),
        ("P{s}_{c}", {"subjects": 6, "repeats": 1, "classes": TEN_CLASSES}, 6),
        ("{c}_P{s}", {"subjects": 6, "repeats": 1, "classes": TEN_CLASSES}, 6),
        ("sub-{s:02}_run-{r}", {"subjects": 3}, 3),
        ("{c}_P{s}.{r}", {}, 12),
        ("img_{s:03}_{letter}", {}, 12),
        ("P{s}_2021030{label}1_{r}", {}, 12),
        ("P{s}_2021031{label}_{r}", {}, 12),
        ("patient{in_class}_slice{r}", {"subjects": 4}, 8),
        ("slice{n}_Patient-{in_class}", {}, 24),
        ("{in_class:04}-{r}", {}, 24),
        ("{in_class:04}-{r}", {"subjects": 5}, 10),
        ("clip{in_class}/frame{r}", {}, 24),
        ("video_{in_class}_frame_{r}", {"subjects": 4}, 8),
        ("OAS1_{in_class:04}_MR1_mpr-1_10{r}", {}, 24),
        ("{name}/slice{r}", {"subjects": 4}, 8),
        ("{name}{r}", {"subjects": 10}, 20),
        ("day{r}/{name}_1", {"subjects": 10}, 20),
        ("view{r}_{in_class}", {}, 24),
        ("patient{s}/{r}", {}, 12),
        ("slice{r}_P{s:02}", {"repeats": 12}, 12),
        ("slice{r}_P{in_class}", {"subjects": 4}, 8),
        ("frame_{r}_{in_class:03}", {"repeats": 12}, 24),
        ("slice{r}_{name}", {"subjects": 10}, 20),
        ("day{r}_{in_class}", {"repeats": 12}, 24),
        ("{modality}_{s:03}", {"repeats": 4}, 12),
        ("{modality}/{in_class}_slice1", {"subjects": 4}, 8),
        ("T{s}_00{r}", {"subjects": 6}, 6),
        ("P{s}_{label}0{r}", {"repeats": 9}, 12),
        ("frame{s}_{r}", {}, 12),
        ("frame{s}_x{r}_y0", {}, 12),
        ("frame{s}_{letter}", {}, 12),
        ("{in_split}_{letter}", {"splits": ("train/", "test/")}, 24),
    ],
)
def test_each_subject_is_one_group(pattern, options, group_count):
    names, subjects = expand_pattern(pattern, **options)
    groups = group_names(names).groups
    assert len(set(groups) - {""}) == len(set(zip(subjects, groups, strict=True))) == group_count


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("IMG_{label}{n:03}", {}),
        ("DSC{label}{n:05}", {}),
        ("{c}.{n}", {}),
        ("{c}_{n:03}", {"classes": TEN_CLASSES}),
        ("{c} ({n})", {}),
        ("{c}_{n}", {"classes": ("CT", "MRI")}),
        ("{label}_{n}", {"classes": TEN_CLASSES}),
        ("{n}", {"subjects": 2, "classes": TEN_CLASSES}),
        ("IMG_{label}{n:03}_small", {}),
        ("{hash}", {"subjects": 100}),
        ("{label}5-scale_{s}_im_{r}_grey", {"subjects": 9, "repeats": 9, "classes": TEN_CLASSES}),
    ],
)
def test_serial_numbers_and_imaging_conditions_are_not_groups(pattern, options):
    assert set(group_names(expand_pattern(pattern, **options)[0]).groups) == {""}


@pytest.mark.parametrize("pattern", ["{n}", "{n}_{c}", "{c}_{n}", "{s}_{r}", "{n}_{hash}"])
def test_splits_that_number_their_files_anew_lose_no_image(pattern):
    names, _ = expand_pattern(pattern, splits=("train/", "test/"))
    splits, _ = draw_splits(group_names(names), SETTINGS, 0)
    assert sum(map(len, splits.values())) == len(names)


def generate_naming_scheme(rng):
    """Returns random file names, and the subject of each, or `None` for a stray file."""
    separator = rng.choice("_-. ")
    prefix = rng.choice(["", "", "scan", "study_2", "OAS1", "{c}", "all/scans/", "{modality}"])
    prefix += separator if prefix and not prefix.endswith("/") else ""
    subject_format = rng.choice(
        ["{:03}", "{}", "P{:02}", "patient{}", "sub-{:02}", "video_{}", "id{}", "name"]
    )
    ending = rng.choice(
        ["/{r}", "/visit1/slice{r}", "{sep}{r}", "{sep}left{sep}{r}", "{sep}{c}{r}"]
    )
    classes = ["benign", "malignant", "normal"][: rng.randint(2, 3)]
    spans_classes, files = rng.random() < 0.5, {}
    subject_count = rng.randint(4, 20 // len(classes) if subject_format == "name" else 15)
    for subject in range(subject_count * len(classes)):
        code = NAMES[subject] if subject_format == "name" else subject_format.format(subject)
        size = rng.choice([1, 2, 3, 5, 25]) if subject >= 3 * len(classes) else rng.randint(2, 5)
        for r in range(size):
            c = rng.choice(classes) if spans_classes else classes[subject % len(classes)]
            values = {"c": c, "r": r, "sep": separator, "modality": ["T1", "T2", "FLAIR"][r % 3]}
            files[f"{c}/{prefix}{code}{ending}.png".format(**values)] = subject
    strays = ["IMG_0001", "IMG_0002", "misc/a", "Screenshot 2021-03-01 at 10.15.00", "copy of x"]
    for stray in rng.sample(strays, rng.randint(0, 5)):
        files[f"{rng.choice(classes)}/{stray}.png"] = None
    return files


@pytest.mark.parametrize("seed", range(4))
def test_no_subject_is_in_two_splits_under_random_naming_schemes(seed, full):
    rng = random.Random(seed)
    for _ in range(250 if full else 25):
        files = generate_naming_scheme(rng)
        names = sorted(files)
        splits, _ = draw_splits(group_names(names), SETTINGS, 0)
        subject_splits = defaultdict(set)
        for split, indices in splits.items():
            for index in indices:
                subject_splits[files[names[index]]].add(split)
        subject_splits.pop(None, None)
        assert all(len(used) == 1 for used in subject_splits.values()), names
        assert sum(map(len, splits.values())) == len(names)


@pytest.mark.parametrize("pattern", ["patient{:03}_{}.png", "patient{:03}/{}.png"])
def test_stray_files_do_not_change_the_other_groups(pattern):
    names = [f"{'ab'[s % 2]}/{pattern.format(s, r)}" for s in range(30) for r in range(5)]
    groups = group_names([*names, "a/IMG_0001.png", "a/IMG_0002.png", "b/misc/a.png"]).groups
    assert groups[:150] == [f"patient{s}" for s in range(30) for _ in range(5)]


def test_subjects_with_one_image_show_that_a_large_prefix_is_a_subject():
    names = [f"a/007_{r}.png" for r in range(8)] + [
        f"{'ab'[s % 2]}/{s}_0.png" for s in range(20, 40)
    ]
    assert group_names(names).groups == ["007"] * 8 + [""] * 20


def test_each_class_may_have_its_own_naming_scheme():
    ill = [f"ill/person{s}_bacteria_{3 * s + r}.jpeg" for s in range(20) for r in range(3)]
    well = [f"well/IM-{s:04}-000{r}.jpeg" for s in range(100, 140) for r in range(2)]
    groups = group_names(ill + well).groups
    assert groups[:60] == [f"person{s}" for s in range(20) for _ in range(3)]
    assert groups[60:] == [f"im_{s:04}" for s in range(100, 140) for _ in range(2)]


def test_an_original_stays_with_its_augmented_copies():
    originals = [f"{'ab'[n % 2]}/IMG_{n:04}.jpg" for n in range(16)]
    groups = group_names([*originals, "a/IMG_0002_flip.jpg", "a/IMG_0002_rot.jpg"]).groups
    assert [index for index, group in enumerate(groups) if group] == [2, 16, 17]


def test_subjects_that_are_the_classes_are_not_groups():
    names = [f"c{s}/subject{s:02}.{mood}.png" for s in range(12) for mood in "abcdef"]
    splits, _ = draw_splits(group_names(names), SETTINGS, 0)
    assert {names[index].split("/")[0] for index in splits["test"]} == {f"c{s}" for s in range(12)}


@pytest.mark.parametrize(
    "shared_name", ["train/a/patient3_0.png", "train/a/007_9.png", "train/b/x_jpg.rf.12ab.jpg"]
)
def test_a_subject_of_the_test_split_is_excluded_from_training(shared_name):
    names = [f"train/{c}/{s:03}_{r}.png" for c in "ab" for s in range(10, 30) for r in range(2)]
    names += [f"test/{c}/{s:03}_{r}.png" for c in "ab" for s in range(9) for r in range(2)]
    names += ["test/a/patient3_0.png", "test/b/x_jpg.rf.99ff.jpg", shared_name]
    splits, _ = draw_splits(group_names(names), SETTINGS, 0)
    assert sorted(np.concatenate(list(splits.values()))) == list(range(len(names) - 1))


def test_the_log_names_the_rule_and_random_disables_it(tmp_path):
    write_files(tmp_path, [f"{c}/{s:03}_{v}.png" for c in "ab" for s in range(20) for v in "LR"])
    dataset = load_source(tmp_path)
    assert not find_leaked_keys(dataset, lambda name: name[2:5])
    assert "20 groups by the prefix of each path" in " ".join(dataset.description)
    assert "2 classes: a (40), b (40)" in dataset.description
    assert find_leaked_keys(load_source(tmp_path, split="random"), lambda name: name[2:5])


def test_source_splits_that_share_most_subjects_are_rejected(tmp_path):
    names = [f"{c}/{s:03}_{v}.png" for c in "ab" for s in range(12) for v in "LRS"]
    write_files(tmp_path, [("test/" if "S" in name else "train/") + name for name in names])
    with pytest.raises(InputError, match=r"data\.split=random"):
        load_source(tmp_path)
    assert len(load_source(tmp_path, split="random").splits["test"]) == 24


def test_group_pattern_replaces_the_rule(tmp_path):
    write_files(tmp_path, [f"{c}/x{n:02}.png" for c in "ab" for n in range(50)])
    dataset = load_source(tmp_path, group_pattern=r"x(\d)")
    assert set(dataset.groups) == set("01234")
    assert not find_leaked_keys(dataset, lambda name: name[3])
    with pytest.raises(InputError, match="does not match"):
        load_source(tmp_path, group_pattern="person")


@pytest.mark.parametrize(
    "pattern", ["{0}/{1}.jpg", "{0}/{1}.png.jpg", "{0}/jpeg/{1}.JPG", "{0}/{1}_png.rf.0a1b2c.jpg"]
)
def test_one_image_in_two_formats_stays_in_one_split(pattern, tmp_path):
    names = make_tree("a b", count=20)
    write_files(tmp_path, names + [pattern.format(name[0], name[2:-4]) for name in names])
    assert len(set(load_source(tmp_path, split="random").groups) - {""}) == 40


def test_copies_of_test_images_are_excluded_from_training_and_counted(tmp_path, caplog):
    images = make_smooth_images(48)
    for index, image in enumerate(images):
        split = "test" if index < 8 else "train"
        write_image(tmp_path / split / "ab"[index % 2] / f"{index}.png", image)
    copies = [images[0][:, ::-1], Image.fromarray(images[2]).resize((50, 50)), np.rot90(images[4])]
    for index, image in enumerate(copies):
        write_image(tmp_path / "train" / "a" / f"{100 + index}.jpg", image)
    dataset = load_source(tmp_path)
    used = {dataset.names[index] for indices in dataset.splits.values() for index in indices}
    assert set(dataset.names) - used == {f"train/a/{100 + index}.jpg" for index in range(3)}
    assert "Excluded 3 images" in caplog.text


def test_prefixes_that_mark_copies_are_not_subjects(tmp_path):
    for index, image in enumerate(make_smooth_images(24)):
        for turns, prefix in enumerate(["north", "west", "south"]):
            write_image(
                tmp_path / "ab"[index % 2] / f"{prefix}_{index}.png", np.rot90(image, turns)
            )
    assert len(set(load_source(tmp_path).groups)) == 24


def test_blank_frames_do_not_link_subjects(tmp_path):
    write_files(tmp_path, [f"{c}/patient{s}_{v}.png" for c in "ab" for s in range(6) for v in "12"])
    for subject in range(6):
        write_image(tmp_path / f"a/patient{subject}_0.png", np.zeros((6, 6), np.uint8))
    assert len(set(load_source(tmp_path).groups)) == 6
