"""The layout and labels of coefficient plots."""

import jax
import numpy as np
import pytest
import pywt
from matplotlib.figure import Figure

import wavejax

PHOTO = np.random.default_rng(0).random((16, 24, 3))
GREY = PHOTO[..., 0]


def make_random_coefficients(transform, *arguments, **options):
    """Returns random coefficients in the transform's shapes, without compiling it."""
    shapes = jax.eval_shape(lambda x: transform(x, *arguments[1:], **options), arguments[0])
    return jax.tree.map(lambda s: np.random.default_rng(0).random(s.shape).astype(s.dtype), shapes)


def get_labels(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_levels_are_nested_and_stripes_appear_in_their_subband():
    stripes = np.tile([[0.0], [1.0]], (4, 8)) + np.arange(8)[:, None] // 4
    figure = wavejax.plot_coefficients(pywt.wavedec2(stripes, "haar", level=2))
    images = dict(zip(get_labels(figure), figure.axes[0].images, strict=True))
    corners = {name: image.get_extent()[::-3] for name, image in images.items()}
    assert {name: corners[name] for name in ("A2", "V2", "H1", "D1")} == {
        "A2": [0, 0],
        "V2": [0, 0.25],
        "H1": [0.5, 0],
        "D1": [0.5, 0.5],
    }
    assert [round(images[name].get_array().mean(), 3) for name in ("H1", "V1", "D1")] == [1, 0, 0]
    assert images["A2"].get_array().tolist() == [[0, 0], [1, 1]]
    assert figure._repr_png_().startswith(b"\x89PNG")


CASES = {
    "lwt": (lambda: make_random_coefficients(wavejax.lwt, GREY, "haar", 2), "A2,D2,D1", "[0, :]"),
    "lwt2": (lambda: make_random_coefficients(wavejax.lwt2, PHOTO), "A1,H1,V1,D1", ""),
    "lwtn": (
        lambda: make_random_coefficients(wavejax.lwtn, np.ones((4, 6, 8)), axes=(0, 1, 2)),
        "A1,aad 1,ada 1,add 1,daa 1,dad 1,dda 1,ddd 1",
        "[middle, :, :]",
    ),
    "dtcwt": (
        lambda: make_random_coefficients(wavejax.dtcwt, np.stack([PHOTO] * 2)),
        "lowpass,15°, 1,45°, 1,75°, 1,105°, 1,135°, 1,165°, 1",
        "[0, :, :, :]",
    ),
    "packets": (lambda: make_random_coefficients(wavejax.packets, PHOTO), "0,1,2,3", ""),
    "dwt": (lambda: pywt.dwt(GREY[0] * 1j, "db2"), "A1,D1", ""),
    "dwt2 of colours": (lambda: pywt.dwt2(PHOTO, "db2", axes=(0, 1)), "A1,H1,V1,D1", ""),
    "dwt2 of a batch": (lambda: pywt.dwt2(PHOTO.T, "db2"), "A1,H1,V1,D1", "[0, :, :]"),
    "a batch down to one value": (
        lambda: pywt.wavedec2(np.ones((2, 4, 4)), "haar"),
        "A2,H2,V2,D2,H1,V1,D1",
        "[0, :, :]",
    ),
    "dwtn": (lambda: pywt.dwtn(GREY, "haar"), "A1,V1,H1,D1", ""),
    "swt": (lambda: pywt.swt(GREY[0], "haar", 2), "A2,D2,D1", ""),
    "swt2": (lambda: pywt.swt2(GREY, "haar", 2), "A2,H2,V2,D2,H1,V1,D1", ""),
    "fswavedecn": (lambda: pywt.fswavedecn(GREY, "haar", levels=(1, 0)), "0, 0,1, 0", ""),
    "cwt": (lambda: pywt.cwt(GREY[0], [1, 2], "morl"), "scales, from the first at the top", ""),
    "blanks": (lambda: [np.full((2, 2), np.nan), (np.zeros((2, 2)), None, None)], "A1,H1", ""),
}


@pytest.mark.parametrize("name", CASES)
def test_every_subband_is_drawn_and_labelled(name):
    make_coefficients, names, slice_index = CASES[name]
    figure = wavejax.plot_coefficients(make_coefficients())
    [ax] = figure.axes
    assert ",".join(get_labels(figure)) == names
    assert len(ax.images) + len(ax.lines) == len(ax.texts)
    assert ax.get_title().removeprefix("Each band at ") == slice_index


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (wavejax.scatter_labels(["red", "blue"]), ["red: lowpass", "blue: lowpass", "red: 15°"]),
        (wavejax.scatter_labels(1, orders=2), ["lowpass\nlowpass", "15°\nlowpass"]),
        (wavejax.scatter_labels(1, levels=2), ["lowpass", "15°, 1"]),
        (["$a$", "b", "c"], ["$a$", "b", "c"]),
    ],
)
def test_channels_are_drawn_under_their_labels(names, expected):
    x = np.eye(len(names))[None]
    figure = wavejax.plot_coefficients(x, labels=names)
    assert get_labels(figure)[: len(expected)] == expected
    assert [image.get_array().argmax() for image in figure.axes[0].images] == list(range(len(x[0])))
    with pytest.raises(wavejax.InputError, match="labels for the"):
        wavejax.plot_coefficients(x, labels=names[1:])


def test_many_packets_of_a_signal_are_one_image_in_the_given_axes():
    figure, bands = Figure(), np.arange(5 * 32).reshape(5, 32)
    assert wavejax.plot_coefficients(bands, axes=[-1], ax=figure.add_subplot()) is figure
    [image] = figure.axes[0].images
    assert image.get_array().shape == (32, 5)


@pytest.mark.parametrize("coeffs", ["haar", [], [GREY], PHOTO])
def test_unrecognized_coefficients_raise_input_error(coeffs):
    with pytest.raises(wavejax.InputError):
        wavejax.plot_coefficients(coeffs)
