"""Stores what the `dtcwt` package and pytorch_wavelets give, so that the tests need neither.

pip install -r benchmarks/requirements.txt
python tools/make_dualtree_references.py
"""

import sys
from pathlib import Path

import numpy as np

# `dtcwt` calls two functions that NumPy 2 removed, and imports TensorFlow if it can.
np.asfarray = lambda values, dtype=float: np.asarray(values, dtype)
np.issubsctype = np.issubdtype
sys.modules["tensorflow"] = None

import dtcwt  # noqa: E402
import torch  # noqa: E402
from pytorch_wavelets import ScatLayer  # noqa: E402

random = np.random.RandomState(0)
references = {}
for height, width in ((16, 16), (13, 22), (9, 71), (10, 203)):
    name = f"{height}x{width}"
    references[name] = image = random.normal(size=(height, width)).astype(np.float32)
    for pair in "ab":
        transform = dtcwt.Transform2d(f"near_sym_{pair}", f"qshift_{pair}")
        pyramid = transform.forward(image.astype(float), 4, include_scale=True)
        for level in range(4):
            references[f"{name}/{pair}/lowpass{level}"] = pyramid.scales[level].astype(np.float32)
            references[f"{name}/{pair}/bandpass{level}"] = pyramid.highpasses[level].astype(
                np.complex64
            )

references["colour"] = colour = random.normal(size=(2, 9, 12, 3)).astype(np.float32)
for pair in "ab":
    bands = ScatLayer(f"near_sym_{pair}")(torch.from_numpy(colour).permute(0, 3, 1, 2))
    references[f"colour/{pair}/scatter"] = bands.permute(0, 2, 3, 1).numpy()

np.savez_compressed(Path(__file__).parents[1] / "tests" / "fixtures" / "dualtree.npz", **references)
