"""The TFDS route, on local files. A proxy on loopback stands in for the network."""

import contextlib
import gzip
import importlib.util
import io
import shutil
import socket
import struct
import sys
import tarfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from tests.helpers import make_stripes
from wavejax import InputError
from wavejax.config import load_config
from wavejax.data import load_dataset
from wavejax.data.readers import tfds
from wavejax.files import get_cache_directory
from wavejax.migrations import format1_data

DEBIAN = Path("/usr/share/datasets/fashion-mnist")

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="needs the tfds extra: pip install '.[tfds]'"
)
needs_debian = pytest.mark.skipif(
    not DEBIAN.is_dir(), reason="needs the files of Debian's package dataset-fashion-mnist"
)


@pytest.fixture(autouse=True)
def proxy(monkeypatch, tmp_path):
    """Every request goes to this socket, which refuses it until it is told to listen."""
    monkeypatch.setenv("WAVEJAX_CACHE", str(tmp_path))
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "")
        yield server


def make_settings(config, **overrides):
    return load_config(config, {f"data.{key}": value for key, value in overrides.items()}).data


def make_download_directory(name):
    directory = get_cache_directory() / "downloads" / name
    directory.mkdir(parents=True)
    return directory


def encode_idx(array):
    header = struct.pack(f">{array.ndim + 1}i", 2048 + array.ndim, *array.shape)
    return gzip.compress(header + array.tobytes(), compresslevel=1)  # Level 9 takes minutes.


@needs_debian
@pytest.mark.full
def test_fashion_mnist_for_real_and_no_other_set_gets_its_files():
    shutil.copytree(DEBIAN, make_download_directory("fashion_mnist"), dirs_exist_ok=True)
    dataset = load_dataset(make_settings("mnist_liftmax", name="fashion_mnist", checksums=False))
    assert dataset.class_names[:2] == ("T-shirt/top", "Trouser")
    assert dataset.images.shape == (70_000, 28, 28, 1)
    raw = [gzip.decompress(file.read_bytes()) for file in sorted(DEBIAN.glob("t10k-*"))]
    expected = {(raw[0][16 + 784 * n : 16 + 784 * (n + 1)], raw[1][8 + n]) for n in range(10_000)}
    assert {
        (dataset.images[n].tobytes(), dataset.targets[n]) for n in dataset.splits["test"]
    } == expected
    assert "tensorflow" not in sys.modules
    with pytest.raises(InputError, match=r"(?s)Cannot download mnist.*downloads.mnist:.*train-im"):
        load_dataset(make_settings("mnist_liftmax", checksums=False))


@pytest.mark.full
def test_a_silent_server_ends_in_a_list_of_the_files_to_supply(proxy, monkeypatch):
    proxy.listen(32)
    monkeypatch.setattr(tfds, "DOWNLOAD_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(InputError, match=r"(?s)Cannot download celeb_a.*by hand.*list_attr_celeba"):
        load_dataset(make_settings("celeba_lcckmsvm"))


@pytest.mark.full
def test_a_busy_server_is_asked_again(proxy):
    def run_server():
        asked = set()
        with contextlib.suppress(OSError):
            while True:
                with proxy.accept()[0] as connection:
                    address = connection.recv(4096).split()[1]
                    status = b"200 OK" if address in asked else b"503 Busy"
                    asked.add(address)
                    connection.sendall(b"HTTP/1.0 %s\r\nContent-Length: 1\r\n\r\nx" % status)

    proxy.listen(16)
    threading.Thread(target=run_server, daemon=True).start()
    with pytest.raises(InputError, match="differs from the official one"):  # So a file arrived.
        load_dataset(make_settings("svhn_liftmax"))


@pytest.mark.full
def test_a_builder_that_lists_no_files_gets_a_clear_refusal():
    with pytest.raises(InputError, match=r"(?is)manual.*data\.path") as caught:
        load_dataset(make_settings("cifar10_liftmax", name="resisc45"))
    assert "NoneType" not in str(caught.value)


def test_cifar10_has_its_names_at_first_and_after_damage(full):
    names = [f"thing {letter}" for letter in "abcdefghij"]
    files = {"batches.meta.txt": "\n".join(names).encode()}
    for seed, file in enumerate([*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]):
        pixels = np.random.RandomState(seed).randint(0, 256, (10, 3072), np.uint8)
        files[file] = np.column_stack([np.arange(10, dtype=np.uint8), pixels]).tobytes()
    with tarfile.open(
        make_download_directory("cifar10") / "cifar-10-binary.tar.gz", "w:gz"
    ) as archive:
        for file, content in files.items():
            entry = tarfile.TarInfo(f"cifar-10-batches-bin/{file}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    data = make_settings("cifar10_liftmax", checksums=False)
    first = load_dataset(data)
    assert first.class_names == tuple(names)
    assert "tensorflow" not in sys.modules
    if full:
        for file in [
            *get_cache_directory().rglob("*.tfrecord-*"),
            *get_cache_directory().rglob("arrays.npz"),
        ]:
            file.write_bytes(file.read_bytes()[:500])
        assert load_dataset(data).fingerprint == first.fingerprint
        assert format1_data.load_dataset(data, 0, "0123456789").class_names[9] == "9"


@pytest.mark.full
def test_a_supplied_file_that_is_not_the_official_one_is_rejected():
    (make_download_directory("cifar10") / "cifar-10-binary.tar.gz").write_bytes(b"something else")
    with pytest.raises(InputError, match="differs from the official one"):
        load_dataset(make_settings("cifar10_liftmax"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"name": "cifar1O"}, "Did you mean 'cifar10.*digits, kdef, mnist"),
        ({"name": "celeb_a", "attribute": "male"}, "Did you mean 'Male'"),
    ],
)
@pytest.mark.full
def test_unknown_names(overrides, message):
    with pytest.raises(InputError, match=message):
        load_dataset(make_settings("cifar10_liftmax", **overrides))


@pytest.mark.full
def test_svhn_validates_on_extra_images():
    directory = make_download_directory("svhn_cropped")
    for seed, split in enumerate(("train", "test", "extra")):
        images, labels = make_stripes(12, size=32, channels=3, seed=seed)
        arrays = {"X": images.transpose(1, 2, 3, 0), "y": np.uint8([10, 1, 2])[labels, None]}
        savemat(directory / f"{split}_32x32.mat", arrays)
    dataset = load_dataset(
        make_settings("svhn_liftmax", checksums=False, validation_split="extra[:5]")
    )
    assert [len(part) for part in dataset.splits.values()] == [12, 5, 12]
    for n in dataset.splits["validation"]:
        assert any(
            (dataset.images[n] == image).all() for image in images[labels == dataset.targets[n]]
        )


@pytest.mark.full
def test_emnist_letters_are_whole_upright_and_named():
    counts = {"train": 124_800, "test": 20_800}
    with zipfile.ZipFile(make_download_directory("emnist") / "gzip.zip", "w") as archive:
        for split, count in counts.items():
            images = np.random.RandomState(count).randint(0, 2, (count, 28, 28), np.uint8)
            images[:, :, 3] = 255  # A bar along the top, which EMNIST stores transposed.
            labels = np.arange(1, 27, dtype=np.uint8).repeat(count // 26)
            name = f"gzip/emnist-letters-{split}"
            archive.writestr(f"{name}-images-idx3-ubyte.gz", encode_idx(images))
            archive.writestr(f"{name}-labels-idx1-ubyte.gz", encode_idx(labels))
    data = make_settings("emnist_lcckmsvm", checksums=False, size=28)
    # What format 1 prepared must not be taken for the whole set.
    assert len(format1_data.load_dataset(data, 0, ()).targets) == 88_800 + 14_800
    dataset = load_dataset(data)
    assert "".join(dataset.class_names) == "abcdefghijklmnopqrstuvwxyz"
    assert len(dataset.targets) == sum(counts.values())
    assert (
        np.bincount(dataset.targets[dataset.splits["test"]]).tolist() == [counts["test"] // 26] * 26
    )
    assert (dataset.images[:, 3] == 255).all()


@pytest.mark.full
def test_celeba_takes_its_label_from_an_attribute():
    import tensorflow_datasets

    directory = make_download_directory("celeb_a")
    builder = tensorflow_datasets.builder("celeb_a", data_dir=get_cache_directory())
    attributes, landmarks = (
        list(builder.info.features[key].keys()) for key in ("attributes", "landmarks")
    )
    files = [f"{number:06}.jpg" for number in range(12)]
    with zipfile.ZipFile(directory / "img_align_celeba.zip", "w") as archive:
        for number, file in enumerate(files):
            content = io.BytesIO()
            Image.new("RGB", (178, 218), (10 * number, 250 * (number % 2), 0)).save(content, "JPEG")
            archive.writestr(f"img_align_celeba/{file}", content.getvalue())

    def write_table(name, header, row):
        lines = [f"{file} {' '.join(map(str, row(n)))}" for n, file in enumerate(files)]
        (directory / name).write_text("\n".join([*header, *lines, ""]))

    write_table("list_eval_partition.txt", [], lambda n: [n // 4])
    write_table("identity_CelebA.txt", [], lambda n: [n // 2])
    write_table("list_landmarks_align_celeba.txt", ["12", " ".join(landmarks)], lambda n: [1] * 10)
    male = [name == "Male" for name in attributes]
    write_table(
        "list_attr_celeba.txt",
        ["12", " ".join(attributes)],
        lambda n: [2 * (m and n % 2) - 1 for m in male],
    )
    dataset = load_dataset(make_settings("celeba_lcckmsvm", checksums=False))
    assert dataset.class_names == ("not Male", "Male")
    assert sorted(dataset.groups) == sorted("012345" * 2)
    assert dataset.images.shape == (12, 32, 32, 3)
    assert dataset.targets.tolist() == (dataset.images[:, 0, 0, 1] > 127).tolist()
