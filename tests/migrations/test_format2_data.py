"""Sources that the current rules read differently. Commit c87b9fa gave the expected values."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests.data.helpers import make_settings, make_tree, write_files
from tests.helpers import make_stripes, write_image
from wavejax.migrations import format2_data

EXPECTED_FILE = Path(__file__).parents[1] / "fixtures" / "format2_sources.json"
X, Y = make_stripes(12, classes=2, channels=4)
PATIENT_FILES = [f"{'ab'[s % 2]}/video_{s}_{r}.png" for s in range(8) for r in range(2)]


def write_table(root, header, values, name="labels.csv"):
    rows = [f"{file},{value}" for file, value in zip(PATIENT_FILES, values, strict=True)]
    (write_files(root, PATIENT_FILES) / name).write_text("\n".join([header, *rows]))
    return root


def write_each(root, suffix, write):
    for index, (image, label) in enumerate(zip(X, Y, strict=True)):
        (root / str(label)).mkdir(exist_ok=True)
        write(root / str(label) / f"{index}{suffix}", image)
    return root


def write_signals(root):
    np.savez(root / "data.npz", x=X.reshape(12, -1, 1), y=Y)
    return root / "data.npz"


def write_12_bit_netpbm(file, image):
    is_gray = image[0, 0, 0] % 2
    samples = (image[..., : 1 if is_gray else 3] * np.uint16(16)).astype(">u2")
    file.write_bytes((b"P5" if is_gray else b"P6") + b" 12 12 4095\n" + samples.tobytes())


SOURCES = {
    "prefixes": lambda root: write_files(root, PATIENT_FILES),
    "split as class": lambda root: write_files(root, make_tree("cats dogs test_images")),
    "split in class": lambda root: write_files(root, make_tree("a b") + make_tree("a b", "test")),
    "unsorted": lambda root: write_files(root, make_tree("glass paper unsorted_waste")),
    "table beside": lambda root: write_table(root, "file,split", ["train"] * 12 + ["test"] * 4),
    "flag": lambda root: (
        write_table(
            root, "file,label,is_training_image", [f"{n // 2 % 2},{int(n < 12)}" for n in range(16)]
        )
        / "labels.csv"
    ),
    "multi-label": lambda root: (
        write_table(root, "file,label", ["a", "b", "a|b", "a"] * 4) / "labels.csv"
    ),
    "signals": write_signals,
    "fourth band": lambda root: write_each(
        root, ".tif", lambda file, x: tifffile.imwrite(file, x * np.uint16(16), photometric="rgb")
    ),
    "alpha": lambda root: write_each(root, ".png", write_image),
    "netpbm": lambda root: write_each(root, ".pnm", write_12_bit_netpbm),
    "wide": lambda root: write_each(root, ".png", lambda f, x: write_image(f, x.reshape(4, -1))),
}
OVERRIDES = {"size": "auto", "resize": "crop", "validation_fraction": 0}


@pytest.mark.parametrize("name", SOURCES)
def test_a_new_run_of_a_study_reads_and_splits_a_source_as_before(name, tmp_path):
    expected = json.loads(EXPECTED_FILE.read_text())[name]
    settings = make_settings(SOURCES[name](tmp_path), **OVERRIDES)
    stored = format2_data.StoredSource(
        settings,
        tuple(expected["class_names"]),
        expected["source_fingerprint"],
        expected["names"],
        np.array(expected["labels"]),
        expected["groups"],
        np.array(expected["digests"], np.uint64),
    )
    dataset = format2_data.load_dataset(settings, 0, None, iter([stored]))
    assert dataset.source_fingerprint == expected["source_fingerprint"]
    assert dataset.fingerprint == expected["fingerprint"]
    np.testing.assert_allclose(dataset.preprocessing.mean, expected["mean"], rtol=1e-6)
