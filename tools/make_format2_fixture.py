"""Writes tests/fixtures/format2.zip: runs made by the release that wrote format 2.

git worktree add ../old c87b9fa
PYTHONPATH=../old python tools/make_format2_fixture.py
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from wavejax.cli import main
from wavejax.study.analysis import evaluate

FIXTURES = Path(__file__).resolve().parents[1] / "tests" / "fixtures"
NETWORK_FLAGS = [
    *("--config", "base.py"),
    "--config.data.size=12",
    "--config.model.file=model.py",
    "--config.train.batch_size=8",
    "--config.train.learning_rate=0.02",
]
FLAGS = {
    "sgd": NETWORK_FLAGS,
    "muon": [*NETWORK_FLAGS, "--config.train.optimizer=muon"],
    "scattering": ["--config", "images_scattering", "--config.data.train_per_class=2"],
}


def write_images(root: Path) -> None:
    """Writes wide images under names in which format 2 found no groups, and later formats do."""
    random = np.random.RandomState(0)
    for index in range(60):
        label = index % 3
        image = random.randint(0, 200, (12, 60), np.uint8)
        image[3 * label + 1 : 3 * label + 3] += 25
        directory = root / ("ant", "bee", "cat")[label]
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"video_{index // 2}_frame_{index % 2}.png")


def train(name: str, workdir: str, *flags: str) -> list[str]:
    """Trains one of `FLAGS`, and returns its command without `flags` and the directory."""
    command = ["train", *FLAGS[name], "--config.data.path=data"]
    assert main([*command, *flags, "--workdir", workdir]) == 0
    return command


with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
    write_images(Path("data"))
    shutil.copy(FIXTURES / "base.py", ".")
    # Without dropout, a resumed run does not depend on the random number generator.
    source = (FIXTURES / "tiny_model.py").read_text()
    Path("model.py").write_text(source.replace("Dropout(0.2", "Dropout(0.0"))
    expected = {"scattering": {"command": train("scattering", "scattering")}}
    for name in ("sgd", "muon"):
        command = train(name, name, "--config.train.epochs=1")
        train(name, "extended", "--config.train.epochs=2")
        extended_result = json.loads(Path("extended/result.json").read_text())
        expected[name] = {"command": command, "extended_result": extended_result}
        shutil.rmtree("extended")
    for name in FLAGS:
        expected[name]["evaluation"] = evaluate(name)
    Path("expected.json").write_text(json.dumps(expected, indent=2))
    for path in Path().rglob("*.json"):
        path.write_text(path.read_text().replace(str(Path.cwd()), "/elsewhere"))
    for path in Path().glob("*/*.png"):  # The plots are large, and no test reads them.
        path.unlink()
    shutil.make_archive(str(FIXTURES / "format2"), "zip")
