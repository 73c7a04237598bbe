"""Which runs may execute their copy of `model.file`."""

import json

import pytest

from tests.helpers import TINY_MODEL, make_stripes, make_tiny_config, write_image
from wavejax import InputError
from wavejax.cli import main
from wavejax.training import code_trust, load, train
from wavejax.training.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("no_plots")


def test_untrusted_code_is_executed_only_with_the_flag(data, tmp_path, monkeypatch, capsys):
    marker, untrusted_run = tmp_path / "executed", tmp_path / "untrusted_run"
    source = f"{TINY_MODEL.read_text()}\nopen({str(marker)!r}, 'w').close()\n"
    (tmp_path / "net.py").write_text(source)
    train(make_tiny_config(data, model__file=tmp_path / "net.py", train__epochs=1), untrusted_run)
    marker.unlink()
    monkeypatch.setenv("WAVEJAX_STATE", str(tmp_path / "another_user"))

    image, output = write_image(tmp_path / "0.png", make_stripes(1)[0][0]), tmp_path / "output"
    for command, *arguments in (
        ["predict", image],
        ["evaluate"],
        ["features", output],
        ["export", output],
    ):
        assert main([command, str(untrusted_run), *map(str, arguments)]) == 2
        assert "--trust-code" in capsys.readouterr().err
    with pytest.raises(InputError, match="has been edited"):
        train(make_tiny_config(data), untrusted_run)
    train(
        make_tiny_config(data, train__init_from=untrusted_run, train__epochs=1), tmp_path / "mine"
    )
    assert not marker.exists()

    assert main(["predict", str(untrusted_run), str(image), "--trust-code"]) == 0
    assert marker.exists()
    assert load(untrusted_run).class_names == ("0", "1", "2")


def test_a_run_of_format_1_is_trusted_only_where_it_was_written(copied, tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEJAX_STATE", str(tmp_path / "state"))
    metadata = json.loads((copied / "config.json").read_text())
    (copied / "config.json").write_text(json.dumps({**metadata, "format_version": 1}))
    checkpoint_metadata = copied / "checkpoints" / "12" / "_CHECKPOINT_METADATA"
    now = (copied / "config.json").stat().st_ctime
    checkpoint_metadata.write_text(json.dumps({"commit_timestamp_nsecs": int((now - 60) * 1e9)}))
    with pytest.raises(InputError, match="--trust-code"):
        code_trust.load_trusted_code(RunDirectory(copied))
    checkpoint_metadata.write_text(json.dumps({"commit_timestamp_nsecs": int((now + 1) * 1e9)}))
    assert code_trust.load_trusted_code(RunDirectory(copied)).source == TINY_MODEL.read_bytes()
