"""Makes tests/fixtures/format1.zip: runs and a study, by the code that wrote format 1.

git worktree add ../old e3bb7c5
PYTHONPATH=../old python tools/make_format1_fixture.py
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from wavejax.cli import main
from wavejax.study.analysis import evaluate

FIXTURES = Path(__file__).resolve().parents[1] / "tests" / "fixtures"
FLAGS = ["--config", "base.py", "--config.data.path=data", "--config.data.size=12"]
NETWORK = [
    *FLAGS,
    "--config.model.file=tiny_model.py",
    "--config.augment.shift=1",
    "--config.augment.flip=True",
    "--config.train.batch_size=8",
    "--config.train.learning_rate=0.02",
]


def write_data(root: Path) -> None:
    """Files whose names start with a subject. Format 1 split them without regard to that."""
    random = np.random.RandomState(0)
    for subject in range(20):
        for label, name in enumerate(("ant", "bee", "cat")):
            image = random.randint(0, 200, (12, 12), np.uint8)
            image[3 * label + 1 : 3 * label + 3] += 50
            (root / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(root / name / f"{subject:03}_{name}.png")


with tempfile.TemporaryDirectory() as temporary_directory:
    root = Path(temporary_directory).resolve()
    os.chdir(root)
    write_data(root / "data")
    for file in ("base.py", "tiny_model.py"):
        shutil.copy(FIXTURES / file, root)
    commands = {
        "study": [
            "compare",
            *NETWORK,
            "--config.train.epochs=1",
            "--vary",
            "model.pool=max,lift+max",
            "--seeds=1",
        ],
        "run": ["train", *NETWORK, "--config.train.milestones=5", "--config.train.epochs=1"],
        "longer": ["train", *NETWORK, "--config.train.epochs=2"],
        "svm": ["train", *FLAGS, "--config.model.name=rbf_svm"],
    }
    for directory, command in commands.items():
        assert main([*command, "--workdir", directory]) == 0
    expected = {
        "commands": commands,
        "evaluation": evaluate("run"),
        "longer": json.loads(Path("longer/result.json").read_text()),
    }
    Path("expected.json").write_text(json.dumps(expected, indent=2))
    shutil.rmtree("longer")
    for path in [*root.rglob("*.json"), *root.rglob("*.html")]:
        path.write_text(path.read_text().replace(str(root), "/elsewhere"))
    for path in [*root.glob("study/**/*.png"), *root.glob("run/*.png"), *root.glob("svm/*.png")]:
        path.unlink()  # The pictures are most of the size, and nothing reads them.
    for path in [*root.glob("study/*.html"), *root.glob("study/*.pdf")]:
        path.unlink()
    shutil.make_archive(str(FIXTURES / "format1"), "zip")
