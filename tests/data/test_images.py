"""Files as people save them give the pixels of their plain equivalents."""

import json

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from tests.data.helpers import (
    load_source,
)
from tests.helpers import make_stripes, write_image
from wavejax import InputError
from wavejax.data import Preprocessing, image_decoding, images, paths
from wavejax.data.image_encoding import encode_image

RANDOM = np.random.RandomState(0)
COLOR = RANDOM.randint(0, 4, (10, 14, 3)).astype(np.uint8) * 85
GRAY = RANDOM.randint(0, 256, (10, 14)).astype(np.uint8)
GRAY_AS_RGB = np.dstack([GRAY] * 3)


def read_8_bit(file, size=None, channels=None):
    """As a run that was trained on 8-bit images reads it."""
    [batch] = images.convert_files([file], images.ImageSpec(size, channels, value_range=(0, 255)))
    return batch.pixels[0]


def make_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return {"exif": exif}


EQUIVALENT_FILES = {
    "upper.PNG": (COLOR, {}, COLOR),
    "plain.bmp": (COLOR, {}, COLOR),
    "plain.TIFF": (COLOR, {"compression": "tiff_lzw"}, COLOR),
    "plain.webp": (COLOR, {"lossless": True}, COLOR),
    "really_a_png.jpg": (COLOR, {"format": "PNG"}, COLOR),
    "crème brûlée.png": (COLOR, {}, COLOR),
    "grey.png": (GRAY, {}, GRAY_AS_RGB),
    "grey_alpha.png": (Image.fromarray(GRAY).convert("LA"), {}, GRAY_AS_RGB),
    "palette.png": (Image.fromarray(COLOR).quantize(64), {}, COLOR),
    "alpha.png": (Image.fromarray(COLOR).convert("RGBA"), {}, COLOR),
    "padded.tif": (Image.fromarray(COLOR).convert("RGBX"), {}, COLOR),
    "cmyk.tif": (Image.fromarray(COLOR).convert("CMYK"), {}, COLOR),
    "deep.png": (GRAY.astype(np.uint16) * 257, {}, GRAY_AS_RGB),
    "deep.tif": (GRAY.astype(np.uint16) * 257, {}, GRAY_AS_RGB),
    "float.tif": (GRAY.astype(np.float32) / 255, {}, GRAY_AS_RGB),
    "bits.png": (GRAY > 127, {}, (GRAY_AS_RGB > 127) * np.uint8(255)),
    "sideways.png": (np.rot90(COLOR), make_exif(6), COLOR),
    "sideways.tif": (np.rot90(COLOR), make_exif(6), COLOR),
    "profile.png": (COLOR, {"icc_profile": bytes(1_200_000)}, COLOR),
    "mirrored.webp": (COLOR[:, ::-1], {"lossless": True, **make_exif(2)}, COLOR),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_pixels(name, tmp_path):
    pixels, options, clean = EQUIVALENT_FILES[name]
    file = write_image(tmp_path / name, pixels, **options)
    assert paths.has_image_suffix(file)
    np.testing.assert_allclose(read_8_bit(file), clean, atol=1e-3)
    variant = write_image(tmp_path / "clean.png", clean)
    np.testing.assert_allclose(read_8_bit(file, (6, 6), 1), read_8_bit(variant, (6, 6), 1), atol=1)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_jpeg_is_rotated_upright(mode, tmp_path):
    upright = np.zeros((32, 16, 3), np.uint8)
    upright[:16] = (200, 40, 90)
    sideways = Image.fromarray(np.rot90(upright)).convert(mode)
    file = write_image(tmp_path / "photo.JPG", sideways, quality=100, subsampling=0, **make_exif(6))
    np.testing.assert_allclose(read_8_bit(file), upright, atol=3)


def test_what_is_transparent_is_white_whatever_it_hides(tmp_path):
    hidden = write_image(tmp_path / "hidden.png", np.dstack([COLOR, np.zeros_like(GRAY)]))
    assert (read_8_bit(hidden) == 255).all()


@pytest.mark.parametrize("name", ["ink.png", "ink.tif"])
def test_a_black_drawing_is_composited_over_white(name, tmp_path):
    file = write_image(tmp_path / name, np.dstack([0 * COLOR, GRAY]))
    np.testing.assert_array_equal(read_8_bit(file), 255 - GRAY_AS_RGB)


def test_a_file_with_a_large_color_profile_is_encoded_again(tmp_path):
    file = write_image(tmp_path / "profile.png", COLOR, icc_profile=bytes(1_200_000))
    file.write_bytes(encode_image(image_decoding.RawImage(COLOR[::-1]), file))
    np.testing.assert_array_equal(read_8_bit(file), COLOR[::-1])


def test_resizing_is_bilinear():
    ramp = np.uint8([[0, 100]])[..., None]
    assert images.ImageSpec((1, 4), 3).convert_image(ramp)[0, :, 2].tolist() == [0, 25, 75, 100]


def test_every_unreadable_file_is_named_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(image_decoding, "MAX_PIXELS", 1000)
    monkeypatch.setattr(images, "MAX_BATCH_SIZE", 2)
    good = write_image(tmp_path / "good.png", COLOR)
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "torn.png").write_bytes(good.read_bytes()[:100])
    write_image(tmp_path / "huge.png", np.zeros((40, 40), np.uint8))
    write_image(tmp_path / "stack.tif", GRAY, save_all=True, append_images=[Image.fromarray(GRAY)])
    write_image(tmp_path / "units.tif", GRAY * np.float32(np.nan))
    with pytest.raises(InputError) as caught:
        list(images.convert_files(images.find_image_files([tmp_path]), images.ImageSpec((4, 4), 3)))
    message = str(caught.value)
    for part in (
        "empty.jpg",
        "torn.png",
        "huge.png: more than 1,000",
        "several frames",
        "units.tif",
    ):
        assert part in message
    assert "good.png" not in message


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["photo.png", "photo.tif"])
def test_every_orientation_is_as_pillow_has_it(orientation, name, tmp_path):
    with Image.open(write_image(tmp_path / "known.png", COLOR, **make_exif(orientation))) as image:
        expected = ImageOps.exif_transpose(image)
    file = write_image(tmp_path / name, COLOR, **make_exif(orientation))
    np.testing.assert_array_equal(read_8_bit(file), expected)


def test_a_fraction_in_a_text_tag_does_no_harm(tmp_path):
    entries = "0112 0003 00000001 00060000  0131 0005 00000001 00000026"  # Orientation, Software.
    exif = b"Exif\0\0" + bytes.fromhex(
        f"4d4d002a 00000008 0002 {entries} 00000000 00000001 00000002"
    )
    file = write_image(tmp_path / "photo.jpg", np.rot90(GRAY), quality=100, exif=exif)
    np.testing.assert_allclose(read_8_bit(file), GRAY_AS_RGB, atol=3)


DEEP = RANDOM.randint(0, 4096, (10, 14, 3)).astype(np.uint16)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (DEEP, {"photometric": "rgb", "compression": "lzw"}),
        (DEEP, {"photometric": "rgb", "byteorder": ">", "bigtiff": True}),
        (DEEP / np.float32(4095), {"photometric": "rgb"}),
        (DEEP[..., :1].astype(np.int16) - 1024, {}),
        (DEEP[..., :1] * 1e-9, {}),
        (np.tile(DEEP, (2, 2, 2)), {}),
        (np.dstack([DEEP, DEEP]), {"photometric": "minisblack", "planarconfig": "contig"}),
    ],
)
def test_deep_tiffs_keep_their_values(pixels, options, tmp_path):
    tifffile.imwrite(tmp_path / "deep.tif", pixels.squeeze(), **options)
    np.testing.assert_array_equal(image_decoding.decode_image(tmp_path / "deep.tif").pixels, pixels)


@pytest.mark.parametrize("flavor", ["imagej", "ome"])
def test_a_page_for_each_channel_is_one_picture(flavor, tmp_path):
    planes = DEEP.transpose(2, 0, 1)[:2]
    tifffile.imwrite(tmp_path / "cells.tif", planes, metadata={"axes": "CYX"}, **{flavor: True})
    np.testing.assert_array_equal(
        image_decoding.decode_image(tmp_path / "cells.tif").pixels, DEEP[..., :2]
    )


def test_16_bit_colour_keeps_its_values(tmp_path):
    opaque = np.dstack([DEEP, np.full((10, 14), 65535, np.uint16)])
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(DEEP))
    (tmp_path / "b.png").write_bytes(imagecodecs.png_encode(opaque))
    (tmp_path / "c.ppm").write_bytes(b"P6 14 10 65535\n" + DEEP.astype(">u2").tobytes())
    tifffile.imwrite(tmp_path / "d.tif", DEEP.transpose(2, 0, 1), photometric="rgb")
    for file in tmp_path.iterdir():
        np.testing.assert_array_equal(image_decoding.decode_image(file).pixels, DEEP)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_fourth_band_is_kept(dtype, is_constant, tmp_path):
    pixels = np.full((10, 14, 4), [34, 25, 20, 10]) if is_constant else np.dstack([COLOR, GRAY])
    pixels = pixels.astype(dtype)
    tifffile.imwrite(tmp_path / "nir.tif", pixels, photometric="rgb")
    np.testing.assert_array_equal(image_decoding.decode_image(tmp_path / "nir.tif").pixels, pixels)


@pytest.mark.parametrize("scale", [1, 257])
def test_tiff_alpha_equals_png_alpha(scale, tmp_path):
    mask = np.where(GRAY > 60, np.uint8(255), GRAY)
    dtype = np.min_scalar_type(255 * scale)
    for alpha, kind in ((mask, "unassalpha"), (GRAY, "assocalpha")):
        color = COLOR * (alpha[..., None] / 255 if kind == "assocalpha" else 1.0)
        pixels = np.round(np.dstack([color, alpha]) * scale).astype(dtype)
        tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=[kind])
        expected = read_8_bit(write_image(tmp_path / "a.png", np.dstack([COLOR, alpha])))
        np.testing.assert_allclose(read_8_bit(tmp_path / "a.tif"), expected, atol=1)


@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
def test_a_tiff_with_axes_yxc(photometric, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", COLOR, photometric=photometric, metadata={"axes": "YXC"})
    np.testing.assert_array_equal(read_8_bit(tmp_path / "a.tif"), COLOR)


@pytest.mark.parametrize("divisor", [1, 32])
def test_a_declared_12_bit_range_equals_8_bits(divisor, tmp_path):
    expected = GRAY_AS_RGB // divisor
    samples = np.round(expected * (4095 / 255)).astype(">u2")
    (tmp_path / "a.pgm").write_bytes(b"P5 14 10 4095\n" + samples[..., 0].tobytes())
    (tmp_path / "a.ppm").write_bytes(b"P6 14 10 4095\n" + samples.tobytes())
    tifffile.imwrite(tmp_path / "a.tif", samples[..., 0].astype(np.uint16), bitspersample=12)
    for file in tmp_path.iterdir():
        np.testing.assert_allclose(read_8_bit(file), expected, atol=0.05)


def test_a_white_drawing_is_composited_over_black(tmp_path):
    file = write_image(tmp_path / "chalk.png", np.dstack([np.full_like(COLOR, 255), GRAY]))
    np.testing.assert_array_equal(read_8_bit(file), GRAY_AS_RGB)


@pytest.mark.parametrize("first", [False, True])
def test_a_thumbnail_is_not_a_frame(first, tmp_path):
    with tifffile.TiffWriter(tmp_path / "scan.tif") as tiff:
        for pixels in [COLOR, COLOR[::2, ::2]][:: -1 if first else 1]:
            tiff.write(pixels, photometric="rgb", subfiletype=int(len(pixels) < 10))
    np.testing.assert_array_equal(read_8_bit(tmp_path / "scan.tif"), COLOR)


X, Y = make_stripes(30, channels=3)
X[:, 0, :2] = np.uint8([0, 255])[:, None]
DEPTHS = {
    "255": X.astype(np.uint16),
    "1020": X.astype(np.uint16) * 4,
    "65535": X.astype(np.uint16) * 257,
    "offset": X.astype(np.uint16) + 30_000,
    "signed": X.astype(np.int16) * 8 - 1024,
    "tiny": X * np.float32(1e-5),
}


def write_tiffs(root, pixels):
    for number, (image, label) in enumerate(zip(pixels, Y, strict=True)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(root / str(label) / f"{number:02}.tif", image, photometric="rgb")
    return root


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("divisor", [None, 1.0])
@pytest.mark.parametrize("arrays", [False, True])
def test_the_model_gets_the_same_input_at_any_depth(depth, divisor, arrays, tmp_path):
    def load_pixels(name, pixels):
        if arrays:
            np.savez(tmp_path / name, x=pixels, y=Y)
        else:
            write_tiffs(tmp_path / name, pixels)
        return load_source(tmp_path / name, pixel_divisor=divisor)

    plain, deep = load_pixels("plain.npz", X), load_pixels("deep.npz", DEPTHS[depth])
    stored = Preprocessing.from_json(json.loads(json.dumps(deep.preprocessing.to_json())))
    assert stored == deep.preprocessing
    expected = plain.preprocessing(plain.images)
    stored.check(deep.images)
    np.testing.assert_allclose(stored(deep.images), expected, atol=5e-3)
    np.testing.assert_allclose(stored(plain.images), expected, atol=5e-3)
    for name in [] if arrays else ["deep.npz", "plain.npz"]:
        [pixels] = stored.read(images.find_image_files([tmp_path / name]))
        np.testing.assert_allclose(stored(pixels), expected, atol=5e-3)


def test_every_grey_level_is_kept(tmp_path):
    pixels = RANDOM.randint(0, 4096, X.shape).astype(np.uint16)
    dataset = load_source(write_tiffs(tmp_path, pixels))
    np.testing.assert_array_equal(dataset.images, pixels[np.argsort(Y, kind="stable")])


def test_8_bit_files_among_deeper_ones_are_scaled_up(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_BATCH_SIZE", 4)
    mixed = [X[n] if n % 3 == 0 or n > 25 else DEPTHS["65535"][n] for n in range(30)]
    dataset = load_source(write_tiffs(tmp_path, mixed))
    np.testing.assert_allclose(dataset.images, DEPTHS["65535"][np.argsort(Y, kind="stable")])
    np.testing.assert_allclose(
        next(dataset.preprocessing.read([tmp_path / "0/00.tif"]))[0], dataset.images[0]
    )
    assert "Some files have 8 bits" in " ".join(dataset.description)


def test_pixels_on_another_scale_are_rejected(tmp_path):
    plain = load_source(write_tiffs(tmp_path / "plain", X)).preprocessing
    deep = load_source(write_tiffs(tmp_path / "deep", DEPTHS["1020"])).preprocessing
    for fine in (X, X.astype(float), X * 0.0, X // 64 * 1.0):
        plain.check(fine)
    for wrong in (X / 255, np.asarray(plain(X)), DEPTHS["1020"], X * np.nan):
        with pytest.raises(InputError, match="from about 0 to 255"):
            plain.check(wrong)
    for wrong in (X / 255, DEPTHS["65535"]):
        with pytest.raises(InputError, match="from about 0 to 1020"):
            deep.check(wrong)
    with pytest.raises(InputError, match="Cannot infer the white level"):
        list(plain.read([tmp_path / "deep" / "0" / "00.tif"]))


def test_a_crop_and_a_pad_keep_the_aspect_ratio():
    wide = np.arange(1, 25, dtype=np.uint8).reshape(4, 6, 1)
    np.testing.assert_array_equal(
        images.ImageSpec((4, 4), 1, "crop").convert_image(wide), wide[:, 1:5]
    )
    padded = images.ImageSpec((8, 6), 1, "pad").convert_image(wide)
    np.testing.assert_array_equal(padded, np.pad(wide, [(2, 2), (0, 0), (0, 0)]))
    square = np.zeros((40, 80, 3), np.uint8)
    square[8:32, 28:52] = 255
    for how, side in (("crop", 12), ("pad", 6)):
        bright = images.ImageSpec((20, 20), 3, how).convert_image(square)[..., 0] > 127
        assert bright.any(0).sum() == bright.any(1).sum() == side


@pytest.mark.parametrize(
    ("sides", "expected"),
    [
        ([(28, 28)], (28, 28)),
        ([(8, 8)], (16, 16)),
        ([(762, 562)], (64, 48)),
        ([(480, 640), (3000, 4000), (900, 100)], (48, 64)),
        ([(30, 41), (33, 39)], (32, 40)),
        ([(20, 2000)], (16, 64)),
    ],
)
def test_the_automatic_size(sides, expected):
    spec = images.ImageSpec(None, 3, side_bounds=(16, 64))
    assert spec.resolve_size([(*pair, 3) for pair in sides], 10).size == expected


@pytest.mark.parametrize("strip_count", [20, 4])
def test_the_automatic_size_keeps_the_ends_of_wide_images(strip_count, tmp_path):
    for index in range(20):
        pixels = RANDOM.randint(0, 60, (40, 400 if index < strip_count else 40), np.uint8)
        pixels[:, : pixels.shape[1] // 20] += 190 * np.uint8(index % 2)
        write_image(tmp_path / "ab"[index % 2] / f"{index}.png", pixels)
    dataset = load_source(tmp_path, size="auto", min_size=24, resize="crop")
    np.testing.assert_array_equal(dataset.images[:, :, 0].mean((1, 2)) > 127, dataset.targets)
    [pixels] = dataset.preprocessing.read([tmp_path / name for name in dataset.names])
    np.testing.assert_array_equal(pixels, dataset.images)


def test_a_run_reads_new_files_at_the_size_and_crop_that_it_chose(tmp_path):
    for number in range(10):
        pixels = RANDOM.randint(0, 256, (30 + number, 70, 3)).astype(np.uint8)
        write_image(tmp_path / "ab"[number % 2] / f"{number}.png", pixels)
    dataset = load_source(tmp_path, size="auto", max_size=32, resize="crop")
    assert dataset.images.shape == (10, 16, 32, 3)
    np.testing.assert_array_equal(
        next(dataset.preprocessing.read(images.find_image_files([tmp_path]))), dataset.images
    )
    assert load_source(tmp_path, size="10x14").preprocessing.shape == (10, 14, 3)
