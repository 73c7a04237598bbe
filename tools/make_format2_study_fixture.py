"""Makes tests/fixtures/study_v2.tar.xz: two studies, by the code that wrote format 2.

git worktree add ../old c87b9fa
PYTHONPATH=../old python tools/make_format2_study_fixture.py
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from wavejax.cli import main

FIXTURES = Path(__file__).resolve().parents[1] / "tests" / "fixtures"
COMPARE = ["compare", "--config=base.py", "--config.data.path=data", "--config.data.size=12"]
COMMANDS = {
    "network": [
        *COMPARE,
        "--config.model.file=tiny_model.py",
        "--config.data.validation_fraction=0.4",
        "--config.train.epochs=3",
        "--config.train.batch_size=8",
        "--vary=train.learning_rate=0.02,0.01,1e30",
    ],
    "folds": [
        *COMPARE,
        "--config.model.name=rbf_svm",
        "--folds=2",
        "--tune=svm.gamma=0.01,0.5",
    ],
}


def write_images(root: Path) -> None:
    """Writes three images of each subject, and stray files that turned off format 2's grouping."""
    generator = np.random.RandomState(0)
    for label, class_name in enumerate(("ant", "bee", "cat")):
        (root / class_name).mkdir(parents=True)
        stems = [f"patient{12 * label + index // 3:03}_{index % 3}" for index in range(36)]
        for stem in [*stems, f"IMG_{label:04}"]:
            image = generator.randint(0, 200, (12, 12), np.uint8)
            image[3 * label + 1 : 3 * label + 3] += 50
            Image.fromarray(image).save(root / class_name / f"{stem}.png")


with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(temporary):
    root = Path(temporary).resolve()
    write_images(root / "data")
    for name in ("base.py", "tiny_model.py"):
        shutil.copy(FIXTURES / name, root)
    main([*COMMANDS["network"], "--seeds=3", "--workdir=network"])  # The third variant diverges.
    main([*COMMANDS["folds"], "--seeds=1", "--workdir=folds"])
    Path("commands.json").write_text(json.dumps(COMMANDS, indent=2))
    for path in root.rglob("*.json"):
        path.write_text(path.read_text().replace(str(root), "/elsewhere"))
    for path in root.rglob("failure.txt"):  # The traceback holds local paths.
        path.write_text(path.read_text().partition("\n\n")[0] + "\n\nTraceback\n")
    for study in COMMANDS:  # Plots are most of the size, and nothing reads them.
        for pattern in ("*.png", "*.html", "events.out.*"):
            for path in (root / study).rglob(pattern):
                path.unlink()
    shutil.make_archive(str(FIXTURES / "study_v2"), "xztar", owner="root", group="root")
