"""Substitutes for timm's weights, which the tests can make with no network."""

import json
import math
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

REFERENCES = Path(__file__).parents[1] / "fixtures" / "resnet.npz"


def make_seeded_weights(shapes):
    """Returns a random PyTorch state dict, at scales that keep the activations near 1."""
    random, weights = np.random.RandomState(0), {}
    for key, shape in shapes.items():
        if len(shape) > 1:
            values = random.uniform(-2, 2, shape) / math.sqrt(math.prod(shape[1:]))
        else:
            values = random.uniform(-0.2, 0.2, shape) + key.endswith(("weight", "running_var"))
        weights[key] = np.asarray(values, np.float32 if shape else np.int64)
    return weights


def write_seeded_weights(path, name="resnet18"):
    """Writes a `.safetensors` file that `model.pretrained` takes."""
    save_file(make_seeded_weights(json.loads(np.load(REFERENCES)[f"{name}/shapes"].item())), path)
    return path
