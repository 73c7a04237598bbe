import json
import shutil

import pytest

from tests.helpers import ROOT


@pytest.fixture
def unpack_runs(tmp_path, monkeypatch):
    """A function that unpacks an archive in the working directory and reads its expected values."""

    def unpack_archive(name):
        shutil.unpack_archive(ROOT / "tests" / "fixtures" / name, tmp_path)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("WAVEJAX_STATE", str(tmp_path / "state"))
        return json.loads((tmp_path / "expected.json").read_text())

    return unpack_archive
