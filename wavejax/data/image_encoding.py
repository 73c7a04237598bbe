"""Encodes pixels in the format of an existing file, with as little loss as that format allows."""

import io
from pathlib import Path
from typing import Any

import imagecodecs
import netpbmfile
import numpy as np
import tifffile
from PIL import Image

from wavejax.data.image_decoding import RawImage, relax_pillow_limits

_EXTRA_SAMPLES = {"alpha": 2, "default_alpha": 2, "premultiplied_alpha": 1}
_PILLOW_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 100, "subsampling": 0},
    "WEBP": {"lossless": True},
}


def encode_image(image: RawImage, source_file: Path) -> bytes:
    """Returns the content of a file like `source_file`, with the bit depth of `image`."""
    stream, band_count = io.BytesIO(), image.pixels.shape[-1]
    pixels = image.pixels[..., 0] if band_count == 1 else image.pixels
    if source_file.suffix.lower() in (".tif", ".tiff"):
        color_count = 3 if band_count == 3 or (band_count == 4 and image.last_band != "data") else 1
        tifffile.imwrite(
            stream,
            pixels,
            photometric="rgb" if color_count == 3 else "minisblack",
            planarconfig="contig" if band_count > 1 else None,
            extrasamples=[_EXTRA_SAMPLES.get(image.last_band, 0)] * (band_count - color_count),
            bitspersample=image.max_value and image.max_value.bit_length(),
        )
        return stream.getvalue()
    with relax_pillow_limits(), Image.open(source_file) as source:
        name, profile = str(source.format).replace("MPO", "JPEG"), source.info.get("icc_profile")
        profile = profile if source.mode != "CMYK" else None
    if pixels.dtype == np.uint8:
        Image.fromarray(pixels).save(
            stream, name, icc_profile=profile, **_PILLOW_OPTIONS.get(name, {})
        )
    elif name == "PPM":
        netpbmfile.imwrite(stream, pixels, maxval=image.max_value or 65535)
    else:
        return bytes(imagecodecs.png_encode(pixels))
    return stream.getvalue()
