"""The packet classes against PyWavelets', under seeded random edits."""

import pickle
import random

import jax
import numpy as np
import pytest
import pywt

import wavejax.pywt
from tests.helpers import make_noise

TREES = {
    "1-D": lambda m, x: m.WaveletPacket(x, "db2", "reflect", 3, axis=0),
    "2-D": lambda m, x: m.WaveletPacket2D(x, "haar", maxlevel=2, axes=(1, 0)),
    "N-D": lambda m, x: m.WaveletPacketND(x, "haar", "periodization", 2, axes=(0, 1)),
}


def edit_tree(tree, seed):
    """Reads, scales and deletes random nodes. Returns the observable state after each edit."""
    generator, states = random.Random(seed), []
    for _ in range(8):
        path = "".join(generator.choices(list(tree.PARTS), k=generator.randint(1, tree.maxlevel)))
        action = generator.choice(["get", "set", "delete"])
        states.append(tree[path].data)
        if action == "set":
            tree[path] = 3 * np.asarray(tree[path].data)
        elif action == "delete":
            del tree[path]
        states.append(" ".join(node.path for node in tree.get_leaf_nodes()))
        states.append(" ".join(node.path for node in tree.get_level(2, decompose=False)))
        states.append(tree.reconstruct(update=generator.random() < 0.5))
    return states


@pytest.mark.parametrize("kind", TREES)
def test_random_edits_give_the_results_of_pywavelets(kind):
    x = make_noise(13, 4, dtype=float)
    for seed in range(10):
        results = (edit_tree(TREES[kind](m, x), seed) for m in (wavejax.pywt, pywt))
        for actual, expected in zip(*results, strict=True):
            if isinstance(expected, str):
                assert actual == expected
            else:
                np.testing.assert_allclose(np.asarray(actual), expected, atol=1e-9, strict=True)


@pytest.mark.parametrize("kind", ["1-D", "2-D"])
def test_frequency_order_equals_that_of_pywavelets(kind):
    trees = (TREES[kind](m, np.ones((13, 4))) for m in (wavejax.pywt, pywt))
    levels = [tree.get_level(tree.maxlevel, "freq") for tree in trees]
    actual, expected = jax.tree.map(lambda node: node.path, levels)
    assert actual == expected


@pytest.mark.parametrize("mode", pywt.Modes.modes)
def test_every_mode_reconstructs_and_survives_pickling(mode):
    x = make_noise(11, dtype=float)
    tree = pickle.loads(pickle.dumps(wavejax.pywt.WaveletPacket(x, "db2", mode, 1)))
    np.testing.assert_allclose(tree["d"].data, pywt.dwt(x, "db2", mode)[1], atol=1e-9)
    np.testing.assert_allclose(tree.reconstruct(), x, atol=1e-9)


def test_a_tree_inside_a_jitted_gradient():
    """Deleting a node of an orthogonal tree is a projection, which is its own gradient."""

    def project(x):
        tree = wavejax.pywt.WaveletPacket(x, "haar")
        del tree["ad"]
        return tree.reconstruct()

    x = np.array([1.0, 3, 9, 7])
    gradient = jax.jit(jax.grad(lambda x: (project(x) ** 2).sum() / 2))(x)
    np.testing.assert_allclose(gradient, [4, 6, 6, 4])
