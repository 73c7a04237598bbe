"""Sources that the present defaults read differently. Commit e3bb7c5 gave the fingerprints."""

import numpy as np
import pytest

from tests.data.helpers import (
    make_settings,
    make_tree,
    write_files,
)
from tests.helpers import make_stripes, write_image
from wavejax.migrations import format1_data
from wavejax.migrations.datasets import restore_preprocessing

X, Y = make_stripes(60)


def write_subjects(root):
    return write_files(root, [f"{c}/{s:03}_{v}.png" for c in "ab" for s in range(12) for v in "LR"])


def write_16_bit_files(root):
    for number, (image, label) in enumerate(zip(X, Y, strict=True)):
        write_image(root / str(label) / f"{number}.png", image.astype(np.uint16) * 4)
    return root


def write_kdef(root):
    names = [
        f"KDEF/{s}F0{p}/{s}F0{p}{e}S.png" for s in "AB" for p in range(9) for e in ("HA", "SA")
    ]
    write_files(root, [*names, "AKDEF/FHAS.png"])
    write_image(root / names[0], np.zeros((6, 6), np.uint8))
    return root


def write_float_arrays(root):
    x = X / 256
    x[3] = x[0] + 1e-4
    np.savez(root / "data.npz", x=x, y=np.eye(3)[Y], testX=x[:9], testY=Y[:9])
    return root / "data.npz"


def write_split_arrays(root):
    arrays = {"test_x": X[:9], "test_y": Y[:9] + 1.0, "X_train": X[9:] * 0.99, "y_train": Y[9:] + 1}
    np.savez(root / "data.npz", **arrays)
    return root / "data.npz"


CASES = {
    "subjects": (write_subjects, {}),
    "pattern": (write_subjects, {"group_pattern": r"^\d\d(\d)", "size": 4, "channels": 1}),
    "deep": (write_16_bit_files, {}),
    "kdef": (write_kdef, {}),
    "kdef at random": (write_kdef, {"split": "random"}),
    "archive": (lambda root: write_files(write_kdef(root), make_tree("KDEFmap"), 1), {}),
    "splits as classes": (
        lambda root: write_files(root, make_tree("a/a_train a/a_test", "b c")),
        {},
    ),
    "unknown": (
        lambda root: write_files(root, make_tree("train", "a b") + make_tree("test/unknown")),
        {},
    ),
    "floats": (write_float_arrays, {}),
    "splits": (write_split_arrays, {"test_fraction": 0.5}),
    "digits": (lambda root: "", {"size": 8}),
}
FINGERPRINTS = {
    "subjects": "d8db69c3986bfd9b2290b695cfb9f707",
    "pattern": "96c2d2399cebaee3c1704bd2188ddc69",
    "deep": "8d6fea1992ab4744a2dfbb00504dda99",
    "kdef": "1312c8990966268b8f76d786b66a5c49",
    "kdef at random": "fd78eabaab18a6f06ab1757837b08203",
    "archive": "afd2837dbb2da44fdeecaad090c6d42d",
    "splits as classes": "7fe466435dd4f47b8424a7c40bef7b60",
    "unknown": "cc76596334490fb1f129007f03bac3a9",
    "floats": "8420d9d46e181ad91e632eda5b97e460",
    "splits": "00a96761e362bd49ace1e0c2b009f86a",
    "digits": "53e0d58be4441d9792ec2987336af4a2",
}


@pytest.mark.parametrize("name", CASES)
def test_a_source_is_read_as_it_was(name, tmp_path):
    write, overrides = CASES[name]
    dataset = format1_data.load_dataset(make_settings(write(tmp_path), **overrides), 0, ())
    assert dataset.fingerprint == FINGERPRINTS[name]


def test_a_stored_preprocessing_reads_new_files_as_it_did(tmp_path):
    stored = {"shape": [12, 12, 1], "mean": [0.0], "divisor": [1.0]}
    again = restore_preprocessing(restore_preprocessing(stored, 1).to_json(), 1)
    [[pixels]] = again.read([write_16_bit_files(tmp_path) / "0" / "0.png"])
    np.testing.assert_array_equal(pixels, np.round(X[0] * (4 / 257)))
