"""Tables of labels as people and spreadsheets save them."""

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
from wavejax import InputError
from wavejax.data.readers.tables.file_index import FileIndex
from wavejax.data.readers.tables.parsing import normalize_categories

ROWS = [
    f"images/{n:03}.png,{('café', 'big dog')[n % 2]},{n // 4},{'test' if n > 15 else 'train'}"
    for n in range(20)
]
CLEAN = "\n".join(["file,label,group,split", *ROWS, ""])


def format_table(header, values):
    rows = [f"images/{n:03}.png,{value}" for n, value in enumerate(values)]
    return "\n".join([f"file,{header}", *rows])


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path, [f"images/{n:03}.png" for n in range(20)])


def load_table(root, content, **overrides):
    (root / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_source(root / "labels.csv", **overrides)


def test_files_labels_groups_and_splits(root):
    dataset = load_table(root, CLEAN)
    assert dataset.class_names == ("big dog", "café")
    for name, label, group in zip(dataset.names, dataset.targets, dataset.groups, strict=True):
        number = int(name[7:10])
        assert (label, group) == (1 - number % 2, str(number // 4))
    assert get_split_names(dataset, "test") == {f"images/{n:03}.png" for n in range(16, 20)}
    assert not find_leaked_keys(dataset, lambda name: int(name[7:10]) // 4)
    assert load_source(root).fingerprint == dataset.fingerprint


EQUIVALENT_FILES = {
    "Excel's UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows": CLEAN.replace(",", ";").encode("cp1252"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "decomposed": unicodedata.normalize("NFD", CLEAN).replace("cafe\u0301", "café", 3),
    "spaces": CLEAN.replace(",", " , "),
    "quoted": "\n".join('"' + row.replace(",", '","') + '"' for row in CLEAN.splitlines()),
    "title": "sep=,\nMy images,,,\n,,,\n" + CLEAN + ",,,\n \n",
    "other names": CLEAN.replace("file,label,group,split", "Image ID,Diagnosis,patient_id,Usage"),
    "pandas index": "".join(f"{n or ''},{row}\n" for n, row in enumerate(CLEAN.splitlines())),
    "reversed": "\n".join(["file,label,group,split", *ROWS[::-1]]),
    "joined": CLEAN + CLEAN,
    "no directory or suffix": CLEAN.replace("images/", "").replace(".png", ""),
    "zeros dropped": CLEAN.replace("images/00", "").replace("images/0", "").replace(".png", ""),
    "another machine": CLEAN.replace("images/", "C:\\Users\\me\\Images\\").replace("png", "PNG"),
    "numbers": CLEAN.replace(",1,", ",1.0,", 2).replace(",2,", ",2E+00,", 1),
    "another language": CLEAN.replace("file,label,group,split", "Bild,Tier,group,Teil"),
    "splits in any column": CLEAN.replace("split", "data set"),
    "notes of several lines": CLEAN.replace("split", "split,notes").replace(
        "train", 'train,"one, two\n\nthree"', 1
    ),
    "cells with other delimiters": CLEAN.replace("split", "split,box")
    .replace("train", "train,1;2;3;4;5;6;7")
    .replace("test", "test,1;2;3;4;5;6;7"),
    "units and totals": CLEAN.replace("split", "split\n,-,-,") + "Total,,40,\n",
    "cohorts": CLEAN.replace("group", "subject_no,group").replace(",t", ",ill,t"),
    "split words": CLEAN.replace("train", "Training").replace("test", "TEST"),
    "prefixed subject": CLEAN.replace("group", "anon_patient_id"),
    "subject uid": CLEAN.replace("group", "Patient UID"),
    "attribute": CLEAN.replace("group", "patient,patient_age").replace(",t", ",40,t"),
    "training flag": CLEAN.replace(",train", ",1")
    .replace(",test", ",0")
    .replace("split", "is_training_image"),
    "two flags": CLEAN.replace(",train", ",yes,no")
    .replace(",test", ",no,yes")
    .replace("split", "train,in_test_set"),
    "test result": CLEAN.replace(",t", ",1,t").replace("split", "test_result,split"),
    "flag": CLEAN.replace("split", "is_test").replace("train", "False").replace(",test", ",True"),
    "one-hot": CLEAN.replace("café", "1,0")
    .replace("big dog", "0,1")
    .replace("label", "café,big dog"),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_tables_give_the_same_data(name, root):
    clean, variant = load_table(root, CLEAN), load_table(root, EQUIVALENT_FILES[name])
    assert (variant.class_names, variant.groups) == (clean.class_names, clean.groups)
    assert variant.fingerprint == clean.fingerprint == load_source(root).fingerprint


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "needs a header|not a text file"),
        ("\n".join(ROWS), "needs a header"),
        (CLEAN.replace("café", "<b>café</b>&nbsp;", 1), "mistyped"),
        (CLEAN.replace("big dog", "big dgo", 1), "mistyped"),
        (
            CLEAN.replace("group", "patient,slide_id")
            .replace(",t", ",a,t")
            .replace(",a,", ",b,", 1),
            "data.group_column",
        ),
        ("file,label\n", "no rows"),
        (CLEAN.replace("split", "part").replace("test", "holdout"), "train, val or test"),
        (format_table("target", [1 + n % 10 / 10 for n in range(20)]), "not regression"),
        (format_table("age", [20 + n % 12 for n in range(20)]), "not regression"),
        (format_table("label", ["Spot", "Shade", "Spot|Shade", "Spot"] * 5), "Multi-label"),
        (format_table("label", ["a b", "a", "b", "b c", "a b c"] * 4), "Multi-label"),
        (format_table("a,b", ["1,0", "0,1", "1,1", "1,0"] * 5), "Multi-label"),
        (CLEAN.replace("café", "", 1), "line 2: the label is missing"),
        (CLEAN.replace("café", "#N/A", 1), "line 2: the label is missing"),
        (CLEAN.replace("café", "Café", 1), "two ways"),
        (CLEAN.replace("café", "**café**", 1), "mistyped"),
        (
            CLEAN.replace("café", "1").replace("big dog", "2").replace(",1,", ",1?,", 1),
            "mistyped",
        ),
        (CLEAN.replace("big dog", "big, dog", 1), "line 3: it has more cells"),
        (CLEAN.replace("big dog", '"big dog', 1), "line 3: a quotation mark"),
        (CLEAN.replace("train", "2", 1), "line 2: .* train, val or test"),
        (CLEAN.replace("003", "999"), "line 5: 'images/999.png'"),
        (CLEAN + ROWS[0].replace("café", "big dog"), "two different labels"),
        (CLEAN.replace("label,group", "breed,species"), "data.label_column"),
        (CLEAN.replace("label,group", "colour,age"), "data.label_column"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_rejected(content, message, root):
    with pytest.raises(InputError, match=message):
        load_table(root, content)


def test_the_log_names_an_encoding_only_where_it_matters(root):
    assert "Windows-1252 text" in load_table(root, CLEAN.encode("cp1252")).description[0]
    assert " text" not in load_table(root, CLEAN.replace("é", "e")).description[0]


def test_the_settings_name_the_columns(root):
    content = CLEAN.replace("file,label,group", "Datei,Tier,Halter")
    dataset = load_table(
        root, content, file_column="Datei", label_column="Tier", group_column="Halter"
    )
    assert dataset.fingerprint == load_table(root, CLEAN).fingerprint


@pytest.mark.parametrize(
    "form", ["{0},{1}", "{1};{0}", "{0} {1}", "Bild,Tier\n{0},{1}", "My photos\n{0}\t{1}"]
)
def test_a_list_of_files_and_labels_needs_no_header(form, root):
    pairs = [(f"images/{n:03}.png", n % 2) for n in range(20)]
    clean = load_table(root, "file,label\n" + "".join(f"{name},{n}\n" for name, n in pairs))
    title, _, row = form.rpartition("\n")
    lines = [title] * bool(title) + [row.format(*pair) for pair in pairs]
    assert load_table(root, "\n".join(lines)).fingerprint == clean.fingerprint


def test_a_table_in_a_directory_beside_the_images(root):
    clean = load_table(root, CLEAN)
    (root / "meta").mkdir()
    assert load_table(root / "meta", CLEAN).fingerprint == clean.fingerprint


@pytest.mark.parametrize("start", ["", "/elsewhere/"])
def test_a_namesake_does_not_stand_in_for_a_missing_file(start, tmp_path):
    names = make_tree("train test", "a b")
    write_files(tmp_path, names[1:])
    with pytest.raises(InputError, match=r"(?s)not under.*train/a/0\.png"):
        load_table(
            tmp_path, "file,label\n" + "".join(f"{start}{name},{name[-7]}\n" for name in names)
        )


def test_a_table_for_each_split_and_names_that_both_use(tmp_path):
    write_files(tmp_path, make_tree("train_images test_images", count=10))
    for split in ("train", "test", "sample_submission"):
        rows = [f"{n},{n % 2}" for n in range(10)]
        (tmp_path / f"{split}.csv").write_text("\n".join(["id,target", *rows]))
    assert get_split_names(load_source(tmp_path), "test") == set(make_tree("test_images", count=10))
    (tmp_path / "test.csv").write_text("id\n0\n1\n")
    assert set(load_source(tmp_path).names) == set(make_tree("train_images", count=10))


def test_a_table_beside_class_directories(tmp_path):
    names = make_tree("a b", count=10)
    plain = load_source(write_files(tmp_path, names))
    table = tmp_path / "labels.csv"
    table.write_text("path,class\n" + "".join(f"{name},{name[0]}\n" for name in names))
    assert load_source(tmp_path).fingerprint == load_source(table).fingerprint == plain.fingerprint
    table.write_text("path,class\n" + "".join(f"{name},{name[2] < '5'}\n" for name in names))
    with pytest.raises(InputError, match=r"Both the directories .* and the table"):
        load_source(tmp_path)
    assert load_source(tmp_path, layout="class").fingerprint == plain.fingerprint


def test_a_table_in_each_class_directory_that_adds_nothing(tmp_path):
    plain = load_source(write_files(tmp_path, make_tree("a b")))
    for number, name in enumerate("ab"):
        rows = "".join(f"{n}.png;6;{number}\n" for n in range(5))
        (tmp_path / name / "GT.csv").write_text("Filename;Width;ClassId\n" + rows)
    assert load_source(tmp_path).fingerprint == plain.fingerprint


@pytest.mark.parametrize("labels", [["0", "0.5", "1", "2"], ["dog", "hot dog", "A/B", "R&B"]])
def test_grades_and_compound_names_are_classes(labels, root):
    assert set(load_table(root, format_table("label", labels * 5)).class_names) == set(labels)


@pytest.mark.parametrize("column", ["eye_id", "patient_pseudonym", "fold"])
def test_any_column_of_repeated_ids_gives_the_groups(column, root):
    rows = [f"{n % 2},{n // 2},{n % 2}" for n in range(20)]
    dataset = load_table(root, format_table(f"label,{column},kind_id", rows))
    assert list(dataset.groups) == [str(int(name[7:10]) // 2) for name in dataset.names]


CLASS_FILES = [f"{'ab'[n % 2]}/x{n}.png" for n in range(40)]


def get_patient(name):
    return int(name[3:-4]) % 10


@pytest.mark.parametrize(
    ("header", "row", "overrides"),
    [
        ("file_name,patient_id", "{name},{patient}", {}),
        ("file_name,patient_id", "{name},{patient}", {"group_column": "patient_id"}),
        ("file_name,patient_id", "{name},{patient}", {"layout": "class"}),
        ("Bild;Halter", "{name};{patient}", {"group_column": "Halter"}),
        ("image,label,subject", "{stem},{label},{patient}", {}),
    ],
)
def test_a_table_beside_class_directories_gives_the_groups(header, row, overrides, tmp_path):
    rows = [
        row.format(name=name, stem=name[2:-4], label=name[0], patient=get_patient(name))
        for name in CLASS_FILES
    ]
    (tmp_path / "metadata.csv").write_text("\n".join([header, *rows]))
    dataset = load_source(write_files(tmp_path, CLASS_FILES), **overrides)
    assert dataset.class_names == ("a", "b")
    assert list(dataset.groups) == [str(get_patient(name)) for name in dataset.names]


@pytest.mark.parametrize(
    ("file_name", "header", "test_row", "training_row"),
    [
        ("splits.csv", "file,split", "{},test", "{},train"),
        ("splits.csv", "file,split", "{},test", ""),
        ("test.csv", "file,width", "{},6", ""),
        ("test.txt", "", "{}", ""),
    ],
)
def test_a_table_beside_class_directories_gives_the_splits(
    file_name, header, test_row, training_row, tmp_path
):
    rows = [*map(test_row.format, CLASS_FILES[:6]), *map(training_row.format, CLASS_FILES[6:])]
    (tmp_path / file_name).write_text("\n".join([header, *rows]))
    dataset = load_source(write_files(tmp_path, CLASS_FILES))
    assert get_split_names(dataset, "test") == set(CLASS_FILES[:6])


def test_a_table_that_contradicts_the_split_directories_is_rejected(tmp_path):
    write_files(tmp_path, make_tree("train test", "a b"))
    (tmp_path / "splits.csv").write_text("file,split\ntest/a/0.png,train\ntest/a/1.png,test")
    with pytest.raises(InputError, match="line 2: its split is 'train', but elsewhere 'test'"):
        load_source(tmp_path)


def test_a_second_table_gives_the_groups_of_a_label_table(root):
    (root / "labels.csv").write_text(format_table("label", ["a", "b"] * 10))
    (root / "patients.csv").write_text(format_table("patient", [n // 2 for n in range(20)]))
    assert len(set(load_source(root).groups)) == 10


def test_one_of_several_tables_can_be_named(root):
    (root / "labels").mkdir()
    for name in ("labels", "subset0", "subset1"):
        (root / "labels" / f"{name}.csv").write_text(CLEAN.replace("images/", ""))
    with pytest.raises(InputError, match=r"Give one as data\.path"):
        load_source(root)
    assert len(load_source(root / "labels" / "labels.csv").names) == 20


def test_resolving_a_path_does_not_scan_the_files_that_share_its_name(tmp_path, monkeypatch):
    names = [f"v{video}/frame{frame}.png" for video in range(60) for frame in range(2)]
    write_files(tmp_path / "frames", names)
    calls = []
    monkeypatch.setattr(FileIndex, "_compute_roles", calls.append)  # It ranks ambiguous matches.
    rows = [f"{name},{n // 2 % 2}" for n, name in enumerate(names)]
    dataset = load_table(tmp_path, "\n".join(["file,label", *rows]))
    assert sorted(dataset.names) == sorted(f"frames/{name}" for name in names)
    assert not calls


@pytest.mark.parametrize(("side", "has_one_column"), [(128, False), (200, True)])
def test_a_table_of_large_images(side, has_one_column, tmp_path):
    images = np.random.RandomState(0).randint(100, 256, (6, side, side, 1))
    header = "pixels" if has_one_column else ",".join(f"pixel{n}" for n in range(side**2))
    separator = " " if has_one_column else ","
    rows = [f"{separator.join(map(str, x.ravel()))},{n % 2}" for n, x in enumerate(images)]
    dataset = load_table(tmp_path, "\n".join([f"{header},label", *rows]), size=None)
    np.testing.assert_array_equal(dataset.images, images)


def test_one_number_has_one_spelling():
    assert normalize_categories(["1,001", "1001", "1 001", "7.0", "NA"]) == [
        "1001",
        "1001",
        "1001",
        "7",
        "",
    ]
    assert normalize_categories(["1.000", "2.000", "1"]) == ["1", "2", "1"]
    assert normalize_categories(["KA", "NA", "1.0"]) == ["KA", "NA", "1.0"]


PIXELS = np.random.RandomState(0).randint(0, 256, (21, 48, 48, 1))


def test_fer2013(tmp_path):
    usage = ["Training", "PublicTest", "PrivateTest"]
    rows = [
        f"{n % 7},{' '.join(map(str, x.ravel()))},{usage[n // 7]}" for n, x in enumerate(PIXELS)
    ]
    dataset = load_table(tmp_path, "\n".join(["emotion,pixels,Usage", *rows]), size=None)
    np.testing.assert_array_equal(dataset.images, PIXELS.astype(np.uint8), strict=True)
    assert dataset.class_names == (
        "angry",
        "disgust",
        "fear",
        "happy",
        "sad",
        "surprise",
        "neutral",
    )
    assert dataset.targets.tolist() == list(range(7)) * 3
    assert [part[0] for part in dataset.splits.values()] == [0, 7, 14]
    with pytest.raises(InputError, match=r"line 22: .* square"):
        load_table(tmp_path, "\n".join(["emotion,pixels,Usage", *rows])[:-500])


def test_a_column_for_each_pixel(tmp_path):
    header = ",".join(["label", *(f"pixel{n}" for n in range(16))])
    rows = [",".join(map(str, [5 * (n % 3), *x[:4, :4].ravel()])) for n, x in enumerate(PIXELS)]
    dataset = load_table(tmp_path, "\n".join([header, *rows]), size=None)
    np.testing.assert_array_equal(dataset.images, PIXELS[:, :4, :4])
    assert dataset.class_names == ("0", "5", "10")
    reversed_rows = [",".join(row.split(",")[::-1]) for row in [header, *rows]]
    assert (
        load_table(tmp_path, "\n".join(reversed_rows), size=None).fingerprint == dataset.fingerprint
    )


def test_a_table_of_pixels_for_each_split(tmp_path):
    for split, part in (("train", PIXELS[:15]), ("test", PIXELS[15:])):
        rows = [",".join(map(str, [n % 3, *x[:2, :2].ravel()])) for n, x in enumerate(part)]
        (tmp_path / f"mnist_{split}.csv").write_text("\n".join(["label,1x1,1x2,2x1,2x2", *rows]))
    dataset = load_source(tmp_path, size=None)
    np.testing.assert_array_equal(dataset.images[dataset.splits["test"]], PIXELS[15:, :2, :2])
