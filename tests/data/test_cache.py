import os

import numpy as np
import pytest

from tests.data.helpers import (
    load_source,
)
from tests.helpers import make_stripes, write_class_directories, write_image, write_npz
from wavejax import InputError
from wavejax.data import cache
from wavejax.files import get_cache_directory

(X, Y), (TEST_X, TEST_Y) = make_stripes(30), make_stripes(9, seed=1)


def test_the_cache_is_used_until_a_file_changes(tmp_path, monkeypatch):
    file = write_class_directories(tmp_path) / "ant" / "000.png"
    first = load_source(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(cache, "_write_images", lambda *_: pytest.fail("It was decoded again"))
        assert load_source(tmp_path).fingerprint == first.fingerprint
    before = file.stat()
    write_image(file, np.zeros((12, 12), np.uint8))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not load_source(tmp_path).images[0].any()
    assert first.images[0].any()  # A process that has the old entry open can still read it.


def test_a_failed_decode_leaves_nothing_in_the_cache(tmp_path):
    (write_class_directories(tmp_path) / "cat" / "broken.png").touch()
    entries = set(get_cache_directory().glob("images/*/*/"))
    with pytest.raises(InputError, match=r"broken\.png"):
        load_source(tmp_path)
    assert set(get_cache_directory().glob("images/*/*/")) == entries


@pytest.mark.parametrize("name", ["images.bin", "arrays.npz"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda file, content: file.write_bytes(content[: len(content) // 2]),
        lambda file, content: file.write_bytes(
            content[: len(content) // 2].ljust(len(content), b"\0")
        ),
        lambda file, content: file.write_bytes(content[:200] + bytes(60) + content[260:]),
        lambda file, content: file.write_bytes(b""),
        lambda file, content: file.unlink(),
    ],
)
def test_a_damaged_cache_is_rebuilt(name, damage, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WAVEJAX_CACHE", str(tmp_path / "cache"))
    first = load_source(write_npz(tmp_path / "data.npz"))
    pixels = first.images.copy()
    [file] = get_cache_directory().glob(f"images/*/*/{name}")
    damage(file, file.read_bytes())
    again = load_source(tmp_path / "data.npz")
    np.testing.assert_array_equal(again.images, pixels)
    assert again.fingerprint == first.fingerprint
    assert "is damaged" in caplog.text
