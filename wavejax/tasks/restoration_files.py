"""Restores image files of any size, and writes them in their own format and bit depth."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from wavejax.data import Preprocessing, paths
from wavejax.data.image_decoding import (
    RawImage,
    infer_white_level,
    read_raw_image,
    relax_pillow_limits,
)
from wavejax.data.image_encoding import encode_image
from wavejax.data.image_pairs import read_shape
from wavejax.data.images import EIGHT_BIT
from wavejax.errors import InputError, format_item_list
from wavejax.files import write_atomically
from wavejax.tasks.tiling import TileFunction, apply_tiled


def restore_files(
    restore_tiles: TileFunction,
    preprocessing: Preprocessing,
    files: Sequence[Path],
    output_directory: Path,
) -> dict[Path, Path]:
    """Writes each restored image under its own name, and returns the new path of each file.

    Files from several directories keep their paths below the directory that they share. All files
    are validated before the first is written, and no file is ever replaced.
    """
    files = list(dict.fromkeys(file.absolute() for file in files))
    root = paths.get_common_directory(files)
    output_files = [output_directory / file.relative_to(root) for file in files]
    if output_directory.is_file():
        raise InputError(f"--output must be a directory, but {output_directory} is a file.")
    if existing := [file for file in output_files if file.exists() or file.is_symlink()]:
        raise InputError(
            f"These files exist already. Pass another --output:{format_item_list(existing)}"
        )
    channels = preprocessing.shape[2]
    for file in files:
        if (count := read_shape(file)[2]) not in (1, channels) and channels != 1:
            raise InputError(f"{file} has {count} channels, but the run takes {channels}.")
    for file, output_file in tqdm(
        list(zip(files, output_files, strict=True)), leave=False, disable=None
    ):
        content = _restore_file(restore_tiles, preprocessing, file)
        output_file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(output_file, content)
    return dict(zip(files, output_files, strict=True))


def _restore_file(restore_tiles: TileFunction, preprocessing: Preprocessing, file: Path) -> bytes:
    """Returns the content of the restored file. An alpha band is copied unchanged."""
    with relax_pillow_limits():
        image = read_raw_image(file)
    (black, white), (file_black, file_white) = (
        preprocessing.value_range,
        _get_range(image, preprocessing),
    )
    scale, dtype = (white - black) / (file_white - file_black), image.pixels.dtype
    channels = preprocessing.shape[2]

    def restore_in_file_units(tiles: np.ndarray) -> np.ndarray:
        band_count = tiles.shape[-1]
        tiles = (tiles.astype(np.float32) - file_black) * scale + black
        if band_count == channels:
            restored = restore_tiles(tiles)
        else:  # Each band is restored as a grey image.
            bands = (band.repeat(channels, -1) for band in np.split(tiles, band_count, -1))
            restored = np.stack([restore_tiles(band).mean(-1) for band in bands], -1)
        restored = (restored - black) / scale + file_black
        if dtype.kind != "f":
            limits = np.iinfo(dtype)
            restored = restored.round().clip(limits.min, image.max_value or limits.max)
        return restored.astype(dtype)

    has_alpha = image.last_band != "data" and image.pixels.shape[-1] != channels
    color, alpha = np.split(image.pixels, [image.pixels.shape[-1] - has_alpha], -1)
    pixels = np.concatenate([apply_tiled(restore_in_file_units, color), alpha], -1)
    return encode_image(image._replace(pixels=pixels), file)


def _get_range(image: RawImage, preprocessing: Preprocessing) -> tuple[float, float]:
    """Returns the file's values for the black and the white of the training images."""
    if image.pixels.dtype == np.uint8:
        return EIGHT_BIT
    if preprocessing.value_range == EIGHT_BIT:
        level = infer_white_level(image.pixels.max())
        is_16_bit = image.pixels.dtype.kind != "f" and level > 4095
        return 0, image.max_value or (65535 if is_16_bit else level)
    black, white = preprocessing.value_range
    scale = (image.max_value or 65535) / 65535  # Training scales a declared range to 16 bits.
    return black * scale, white * scale
