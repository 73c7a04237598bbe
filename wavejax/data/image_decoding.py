"""Decodes one image file at its own size and bit depth."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import imagecodecs
import netpbmfile
import numpy as np
import tifffile
from PIL import Image, PngImagePlugin

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")

_ORIENTATION_TAG = 0x0112
_MAX_BAND_COUNT = 16
_MULTIPLE_FRAMES = "it has several frames; save one frame in each file"
_GRAY_OR_RGB = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)

# `default_alpha` is the tag that array writers give to any fourth band, whatever it holds.
type LastBand = Literal["data", "alpha", "premultiplied_alpha", "default_alpha", "unspecified"]


class RawImage(NamedTuple):
    """The upright `(H, W, C)` samples of a file, and what its header says about them.

    Attributes:
      pixels: With the alpha band, if there is one.
      last_band: The declared meaning of `pixels[..., -1]`.
      max_value: The declared white level, if it is not the dtype's maximum, as in a 12-bit file.
    """

    pixels: np.ndarray
    last_band: LastBand = "data"
    max_value: int | None = None


class DecodedImage(NamedTuple):
    """`(H, W, C)` pixels without alpha, and their white level if the file determines it."""

    pixels: np.ndarray
    white_level: int | None = None


@contextlib.contextmanager
def relax_pillow_limits() -> Iterator[None]:
    """Makes Pillow accept large color profiles, and silences its warnings about metadata."""
    limit = PngImagePlugin.MAX_TEXT_CHUNK  # Pillow documents it, and has no per-call option.
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        PngImagePlugin.MAX_TEXT_CHUNK = limit


def infer_white_level(max_value: float) -> int:
    """Returns the smallest of 1, 255, 511, 1023 and so on that is at least `max_value`."""
    if max_value <= 1.001:
        return 1
    return max(255, 2 ** math.ceil(math.log2(float(max_value) + 1)) - 1)


def decode_image(file: Path) -> DecodedImage:
    """Decodes a file as a viewer shows it: upright, and composited where it is transparent.

    A file with a declared white level between 8 and 16 bits is scaled to 16 bits. Any other file
    keeps its values.
    """
    pixels, last_band, max_value = read_raw_image(file)
    if max_value:
        pixels = np.round(pixels * (65535 / max_value)).astype(np.uint16)
    band = pixels[..., -1:]
    opaque = np.iinfo(band.dtype).max if band.dtype.kind in "iu" else 1
    if last_band == "default_alpha":  # Alpha is mostly opaque or clear. Near infrared is not.
        is_mask = (band == opaque).any() and np.isin(band, (0, opaque)).mean() >= 0.5
        last_band = "alpha" if is_mask else "data"
    if last_band == "unspecified" and is_padding(pixels) and band.flat[0] in (0, opaque):
        pixels = pixels[..., :3]
    elif last_band in ("alpha", "premultiplied_alpha"):
        if 1 < (level := infer_white_level(band.max())) == band.max() < 2**12:
            opaque = level  # Such as 12-bit samples in a 16-bit file.
        pixels = _remove_alpha(pixels, opaque, last_band == "premultiplied_alpha")
    return DecodedImage(pixels, 65535 if max_value else 255 if pixels.dtype == np.uint8 else None)


def is_padding(pixels: np.ndarray) -> bool:
    """Returns whether the bands after the third are constant."""
    return bool((pixels[..., 3:] == pixels[:1, :1, 3:]).all())


def composite_over(pixels: np.ndarray, opaque: float, background: float) -> np.ndarray:
    """Blends `pixels`, whose last band is straight alpha up to `opaque`, over a gray level."""
    opacity = pixels[..., -1:] / np.float32(opaque)
    blend = pixels[..., :-1] * opacity + background * (1 - opacity)
    return (blend if pixels.dtype.kind == "f" else blend.round()).astype(pixels.dtype)


def _remove_alpha(pixels: np.ndarray, opaque: float, is_premultiplied: bool) -> np.ndarray:
    """Composites over white or, if that would hide a white drawing, over black."""
    color, alpha = pixels[..., :-1], pixels[..., -1:]
    if (alpha == opaque).all():
        return color
    if is_premultiplied:
        color = np.minimum(color * (opaque / np.where(alpha > 0, alpha, opaque)), opaque)
        color = color if pixels.dtype.kind == "f" else color.round()
        pixels = np.dstack([color.astype(pixels.dtype), alpha])
    # A sensor that fills few of 16 bits has its own white level.
    white = infer_white_level(color.max()) if 1 < color.max() < opaque / 8 else opaque
    result = composite_over(pixels, opaque, white)
    is_hidden = result.min() >= 0.9 * white and alpha.min() < alpha.max()
    return composite_over(pixels, opaque, 0) if is_hidden else result


def read_raw_image(file: Path) -> RawImage:
    """Reads the samples of a file with the library that preserves all their bits."""
    with file.open("rb") as stream:
        header = stream.read(26)
    page_index = 0
    if header[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        with tifffile.TiffFile(file) as tiff:
            if (axis := _find_channel_axis(tiff)) is not None:
                _validate_size(*np.delete(tiff.series[0].shape, axis).tolist())
                return RawImage(np.moveaxis(tiff.series[0].asarray(maxworkers=1), axis, -1))
            page_index = _find_main_page(tiff)
            page = tiff.pages[page_index].aspage()
            # Pillow converts palettes and CMYK, but drops extra bands and truncates deep samples.
            needs_conversion = page.dtype == np.uint8 and page.photometric not in _GRAY_OR_RGB
            if page.bitspersample >= 8 and not needs_conversion:
                return _read_tiff_page(page)
    with Image.open(file, formats=FORMATS) as image:
        _validate_size(*image.size)
        if image.format not in ("MPO", "TIFF") and getattr(image, "n_frames", 1) > 1:
            raise ValueError(_MULTIPLE_FRAMES)
        if page_index:
            image.seek(page_index)
        if header[:2] in (b"P2", b"P3", b"P5", b"P6"):
            with netpbmfile.NetpbmFile(file) as netpbm:
                if netpbm.maxval > 255:
                    pixels = np.atleast_3d(netpbm.asarray()).astype(np.uint16)
                    return RawImage(pixels, max_value=netpbm.maxval % 65535 or None)
        if image.format == "PNG" and header[24] == 16:  # The bit depth.
            pixels = np.atleast_3d(imagecodecs.png_decode(file.read_bytes()))
        else:
            pixels = convert_pillow_image(image)
        pixels = _apply_exif_orientation(pixels, image.getexif().get(_ORIENTATION_TAG))
        return RawImage(pixels, "alpha" if pixels.shape[-1] in (2, 4) else "data")


def convert_pillow_image(image: Image.Image) -> np.ndarray:
    """Returns the `(H, W, C)` pixels of a Pillow image as gray, RGB or RGBA."""
    if image.mode[0] not in "IF" and (
        image.has_transparency_data or image.mode not in ("L", "RGB")
    ):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.atleast_3d(np.asarray(image))


def _validate_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _apply_exif_orientation(pixels: np.ndarray, orientation: object) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::row_step, ::column_step]


def _find_channel_axis(tiff: tifffile.TiffFile) -> int | None:
    """Returns the channel axis, if the file's description makes one image of several pages."""
    if not (tiff.is_imagej or tiff.is_ome or tiff.is_shaped) or len(tiff.series) != 1:
        return None
    axes, shape = tiff.series[0].axes, tiff.series[0].shape
    if axes == "CYX" or (axes in ("YXC", "YXS") and len(tiff.pages) > 1):
        return 0 if axes == "CYX" else 2
    # tifffile saves an (H, W, C) array of other than 3 or 4 bands as H pages.
    return 2 if axes == "QYX" and shape[2] <= _MAX_BAND_COUNT < min(shape[:2]) else None


def _find_main_page(tiff: tifffile.TiffFile) -> int:
    """Returns the index of the largest page. Smaller ones are thumbnails or pyramid levels."""
    pages = [page.aspage() for page in tiff.pages]
    areas = [0 if page.is_mask else page.imagewidth * page.imagelength for page in pages]
    if areas.count(max(areas)) > 1 or (tiff.imagej_metadata or {}).get("images", 1) > 1:
        raise ValueError(_MULTIPLE_FRAMES)
    return areas.index(max(areas))


def _read_tiff_page(page: tifffile.TiffPage) -> RawImage:
    _validate_size(page.imagewidth, page.imagelength)
    if page.axes not in ("YX", "YXS", "SYX"):
        raise ValueError(_MULTIPLE_FRAMES)
    pixels = page.asarray(maxworkers=1)
    pixels = np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else np.atleast_3d(pixels)
    max_value = 2**page.bitspersample - 1 if pixels.dtype.kind == "u" else 0
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        pixels = max_value - pixels
    elif page.photometric not in _GRAY_OR_RGB:
        raise ValueError("at more than 8 bits, only gray and RGB are supported; convert it")
    last_band: LastBand = "data"
    if page.extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,):
        last_band = "premultiplied_alpha"
    elif page.extrasamples == (tifffile.EXTRASAMPLE.UNASSALPHA,):
        is_array = page.is_shaped or page.is_geotiff or page.is_ome or pixels.dtype != np.uint8
        last_band = "default_alpha" if is_array else "alpha"
    elif page.photometric == tifffile.PHOTOMETRIC.RGB and pixels.shape[-1] > 3:
        last_band = "unspecified"
    pixels = _apply_exif_orientation(pixels, page.tags.valueof(_ORIENTATION_TAG))
    return RawImage(pixels, last_band, max_value if 255 < max_value < 65535 else None)
