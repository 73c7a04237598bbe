"""Detects the type of a source, and calls its reader. Every reader returns a `Manifest`."""

import contextlib
import dataclasses
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from wavejax.data import paths
from wavejax.data.manifest import Manifest
from wavejax.data.readers import directories, kdef, named_sets, npz, tfds, validation
from wavejax.data.readers.tables import annotations, files, parsing, pixels
from wavejax.data.readers.tables.parsing import COLUMN_FIELDS, Table
from wavejax.data.settings import validate_unchanged
from wavejax.data.splits import TEST
from wavejax.errors import InputError
from wavejax.files import get_cache_directory

_SOURCE_FIELDS = ("layout", "group_pattern", *COLUMN_FIELDS, *tfds.FIELDS)
_ARRAY_VALIDATORS = (validation.validate_not_signals, validation.validate_single_label)
_TABLE_VALIDATORS = (validation.validate_single_label, validation.validate_label_spelling)


def read_manifest(settings: ConfigDict, *, validate: bool = True) -> Manifest:
    """Lists the images of the source that `config.data` names, unless it is ambiguous.

    With `validate`, it also checks that a new classifier can be trained on it with these settings.
    """
    named_set, path = named_sets.get_named_set(settings.name), locate_source(settings)

    def validate_fields(source_type: str, *used_fields: str) -> None:
        # A named set's config may say how to get it from TFDS, which `data.path` replaces.
        allowed = [field for field, value in named_set.tfds_settings if settings[field] == value]
        unused = [field for field in _SOURCE_FIELDS if field not in (*used_fields, *allowed)]
        validate_unchanged(settings, unused if validate else (), f"the data is {source_type}")

    manifest, validators = _read_source(path, settings, validate_fields)
    if validate:
        for validator in (validation.validate_class_count, *validators):
            validator(manifest)
        if settings.name == "kdef" and manifest.files:
            kdef.validate_names(manifest)
    # A local copy of a named set keeps the published splits too.
    if len(manifest.names) == named_set.image_count and TEST in manifest.source_splits:
        return dataclasses.replace(manifest, is_benchmark=True)
    return manifest


def locate_source(settings: ConfigDict) -> Path | None:
    """Returns the file or directory of the source, or `None` if it is bundled or from TFDS."""
    if settings.path:
        path = Path(settings.path).expanduser().resolve()
        if not path.exists():
            raise InputError(
                f"data.path: there is no file or directory {path}. "
                "Give a directory, an .npz file or a .csv file."
            )
        return path
    if not (instructions := named_sets.get_named_set(settings.name).download_instructions):
        return None
    path = get_cache_directory() / "downloads" / settings.name
    if not path.is_dir():
        raise InputError(
            f"{instructions}\nThen unpack it at {path},\nor pass --config.data.path=DIR."
        )
    return path


def _read_source(
    path: Path | None, settings: ConfigDict, validate_fields: Callable[..., None]
) -> tuple[Manifest, Sequence[Callable[[Manifest], None]]]:
    """Returns the manifest, and the validators that apply to its type of source."""
    if path is None and settings.name == "digits":
        validate_fields("built in")
        return named_sets.read_digits(), []
    if path is None:
        validate_fields("from TFDS", *tfds.FIELDS)
        return tfds.read_tfds(settings), []
    if path.is_dir():
        root, all_files = path, paths.list_files(path)
        tables = annotations.open_tables(root, all_files, settings)
        manifest, label_tables = _find_labels(root, all_files, tables, settings)
        if manifest:
            columns = ("file_column", "group_column") if tables else ()
            validate_fields("labeled by its directories", "layout", "group_pattern", *columns)
            directories.warn_about_skipped_files(manifest, all_files)
            names = settings.file_column, settings.group_column
            return annotations.apply_annotations(manifest, root, tables, *names), []
    elif path.suffix.lower() in (*parsing.SUFFIXES, ".txt"):
        root, tables, label_tables = path.parent, [], [Table.open(path, settings)]
    else:
        _validate_npz_file(path)
        validate_fields("an .npz file")
        return npz.read_npz(path), _ARRAY_VALIDATORS

    if all(map(pixels.has_pixels, label_tables)):
        validate_fields("a table of pixels", "label_column", "group_column")
        manifest = pixels.read_pixel_tables(root, label_tables, settings)
    else:
        validate_fields("a table of files", "group_pattern", *COLUMN_FIELDS)
        manifest = files.read_file_tables(root, label_tables, settings)
        others = [t for t in tables if t not in label_tables and not t.has_label_column(settings)]
        manifest = annotations.apply_annotations(manifest, root, others)
    return manifest, _TABLE_VALIDATORS


def _find_labels(
    root: Path, all_files: list[Path], tables: list[Table], settings: ConfigDict
) -> tuple[Manifest | None, list[Table]]:
    """Returns the manifest that the subdirectories give or, without one, the tables of labels."""
    images = kdef.exclude_extras(root, list(filter(paths.has_image_suffix, all_files)))
    tables = [] if settings.layout else tables
    label_tables = _keep_shallowest([t for t in tables if t.has_label_column(settings)])
    if label_tables and (not images or any(settings[field] for field in COLUMN_FIELDS)):
        return None, label_tables
    if not images:
        others = [file for file in all_files if file.suffix.lower() in (".npz", ".zip", ".csv")]
        advice = f"Did you mean {others[0]}?" if others else "It needs a directory for each class."
        raise InputError(f"Found no images in {root}. {advice}")
    try:
        manifest = directories.read_directories(root, images, settings.layout)
    except InputError:
        # The label column may also have an unknown name, or be one-hot.
        tables = label_tables or [t for t in tables if annotations.has_image_names(t, images)]
        if not tables:
            raise
        return None, _keep_shallowest(tables)
    for table in label_tables:
        annotations.validate_same_labels(manifest, root, table, settings)
    return manifest, []


def _keep_shallowest(tables: list[Table]) -> list[Table]:
    depth = min((len(table.path.parts) for table in tables), default=0)
    return [table for table in tables if len(table.path.parts) == depth]


def _validate_npz_file(path: Path) -> None:
    """Raises `InputError` for a file of another type. The reader reports a damaged `.npz`."""
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a spreadsheet. Save it as CSV, and give that file.")
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if any(name.endswith(".npy") for name in archive.namelist()):
            return
    if suffix == ".npz":
        return
    if suffix in (".gz", ".7z", ".rar") or zipfile.is_zipfile(path) or tarfile.is_tarfile(path):
        raise InputError(f"{path} is an archive. Unpack it, and give the directory as data.path.")
    raise InputError(f"{path} is not a directory, an .npz file or a .csv file.")
