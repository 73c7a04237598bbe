"""Reads a directory tree whose levels are classes, splits or groups. It rejects ambiguous trees."""

import difflib
import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from wavejax.data import paths
from wavejax.data.grouping import SUBJECT_ID
from wavejax.data.manifest import FileEntry, Manifest, make_file_manifest
from wavejax.data.readers import kdef, named_sets
from wavejax.data.readers.validation import validate_spelling_across_splits
from wavejax.data.splits import SPLITS
from wavejax.errors import InputError, format_item_list

log = logging.getLogger(__name__)

# These patterns match a directory name after `_join_words`.
_UNLABELED_WORD = re.compile(r"unlabell?ed|unsorted|pred|predict|predictions?|inference")
_CONTAINER = re.compile(
    r"(all |my )?(images?|imgs?|data|data ?set|files|masks|labels|annotations|thumbnails)( \d+)?"
)
_PARTITION_WORD = re.compile(
    r"k?fold|split|site|cent(er|re)|hospital|clinic|cohort|scanner|batch|part|shard|session|set"
    r"|subset|cv"
)
_PARTITION = re.compile(
    rf"(.* )?({_PARTITION_WORD.pattern}) (\d+|[a-z])|holdout|hold out|held out|eval|evaluation"
)
_UNLABELED_WARNING = "Excluded the %d images in %s/, which have no labels"
_LABEL_ADVICE = (
    "Sort them into one directory for each class, or give a .csv of files and labels as data.path."
)


type _Files = dict[Path, tuple[str, ...]]
"""For each file, the directories above it that have not been assigned a role yet."""

type _Level = dict[str, _Files]
"""The files below each directory of one level. Those outside any directory are under ""."""


def read_directories(root: Path, files: Sequence[Path], layout: str) -> Manifest:
    """Labels the images below `root` as `layout` says, as a named set does, or as inferred."""
    if layout:
        entries, note = _apply_layout(root, files, layout), f"{layout}/, as data.layout says"
    elif official := kdef.read_kdef(root, files) or named_sets.read_tiny_imagenet(root, files):
        return official
    else:
        common = paths.get_common_directory(files)
        is_class = common != root and not paths.parse_split_name(common.name)
        is_only_class = is_class and all(file.parent == common for file in files)
        root = common.parent if is_only_class and not _is_partition(common.name) else common
        entries, note = _infer_layout({f: paths.get_relative_parts(f.parent, root) for f in files})
    validate_spelling_across_splits((entry.label, entry.split) for entry in entries)
    entries.sort(key=lambda entry: SPLITS.index(entry.split))
    return make_file_manifest(root, entries, f"Read as {note}")


def warn_about_skipped_files(manifest: Manifest, all_files: Sequence[Path]) -> None:
    """Logs a warning if the directories of the manifest's images hold other types of file."""
    directories = {file.parent for file in manifest.files}
    skipped = [f for f in all_files if f.parent in directories and not paths.has_image_suffix(f)]
    if skipped:
        log.warning("Skipped %d files that are not images, such as %s", len(skipped), skipped[0])


def _join_words(name: str) -> str:
    return " ".join(paths.split_words(name))


def _is_held_out_name(name: str) -> bool:
    return paths.is_split_name(name) and paths.parse_split_name(name) != "train"


def _is_unlabeled(name: str, is_beside_classes: bool = False) -> bool:
    """Beside classes, every word must say so, since `unsorted_waste` may be a class."""
    matches = [bool(_UNLABELED_WORD.fullmatch(word)) for word in paths.get_significant_words(name)]
    return any(matches) and (all(matches) or not is_beside_classes)


def _is_placeholder_class(name: str) -> bool:
    return _join_words(name) in ("", "unknown", "unk") or _is_unlabeled(name)


def _is_partition(name: str) -> bool:
    return bool(_PARTITION.fullmatch(_join_words(name)) or _CONTAINER.fullmatch(_join_words(name)))


def _format_examples(names: Collection[str]) -> str:
    return ", ".join(list(names)[:3]) + ", ..." * (len(names) > 3)


def _group_by_directory(files: _Files) -> _Level:
    level: _Level = {}
    for file, directories in files.items():
        level.setdefault(directories[0] if directories else "", {})[file] = directories[1:]
    return level


def _get_subdirectories(files: _Files) -> set[str]:
    return {directories[0] for directories in files.values() if directories}


def _validate_all_in_directories(level: _Level) -> None:
    if unlabeled := [paths.normalize_name(str(file)) for file in level.get("", ())]:
        raise InputError(
            "These images are in no class directory, so they have no label:"
            f"{format_item_list(unlabeled, 5)}\n{_LABEL_ADVICE}"
        )


def _require_split_name(name: str) -> str:
    if split := paths.parse_split_name(name):
        return split
    raise InputError(
        f"The directory {name} is beside split directories but is not named for a split (train, "
        "val or test), so its role is unclear. Rename it or move it away. If these directories are "
        "the classes, pass --config.data.layout=class"
    )


def _infer_layout(files: _Files) -> tuple[list[FileEntry], str]:
    level = _group_by_directory(files)
    _validate_all_in_directories(level)
    split_names = list(filter(paths.parse_split_name, level))
    if len(level) > 2 or split_names:
        is_beside_classes = len(split_names) < len(level) / 2
        for name in [name for name in level if _is_unlabeled(name, is_beside_classes)]:
            log.warning(_UNLABELED_WARNING, len(level.pop(name)), name)
    split_names = list(filter(paths.parse_split_name, level))
    # A directory named `train` that holds only images is a class, unless `test` is beside it.
    are_majority = 2 * len(split_names) >= len(level)
    clear_names = [n for n in split_names if are_majority or len(paths.split_words(n)) == 1]
    has_splits = len(set(map(paths.parse_split_name, clear_names))) > 1
    if has_splits or any(_get_subdirectories(level[name]) for name in split_names):
        return _read_classes_in_splits(level), "split/class/ directories"
    subdirectories = [_get_subdirectories(files) for files in level.values()]
    inner_names = set().union(*subdirectories)
    inner_splits = set(map(paths.parse_split_name, inner_names)) - {""}
    if len(inner_splits) > 1 or any(map(_is_held_out_name, inner_names)):
        return _read_splits_in_classes(level), "class/split/ directories"
    note = "class directories"
    if any(len(names) > 1 for names in subdirectories):
        note += "; data.layout=*/class would take their subdirectories for the classes"
    return _read_classes(level, "train", ""), note


def _read_classes_in_splits(level: _Level) -> list[FileEntry]:
    directory_names: dict[str, str] = {}
    for name in level:
        split = _require_split_name(name)
        if directory_names.setdefault(split, name) != name:
            raise InputError(
                f"Both {directory_names[split]} and {name} could be the {split} split. Move one "
                "away, or pass --config.data.layout=split/class to join them."
            )
    entries: list[FileEntry] = []
    for split in filter(directory_names.__contains__, SPLITS):
        name = directory_names[split]
        files = level[name]
        while len(classes := _group_by_directory(files)) == 1 and _is_wrapper(min(classes), split):
            [files] = classes.values()
        trained = {entry.label for entry in entries if entry.split == "train"}
        has_one_new_class = trained and len(classes) == 1 and trained.isdisjoint(classes)
        if has_one_new_class and _is_placeholder_class(*classes):
            log.warning(_UNLABELED_WARNING, len(files), name)
            continue
        _validate_all_in_directories(classes)
        _validate_known_classes(trained, set(classes), name)
        entries += _read_classes(classes, split, "split/")
    return entries


def _is_wrapper(name: str, split: str) -> bool:
    """Returns whether a split's only subdirectory is redundant, as in `val/val` or `val/images`."""
    return paths.parse_split_name(name) == split or bool(_CONTAINER.fullmatch(_join_words(name)))


def _validate_known_classes(trained: set[str], held_out: set[str], split_directory: str) -> None:
    spellings = set(map(_join_words, trained))  # `validate_spelling_across_splits` reports these.
    for name in sorted(name for name in held_out if trained and _join_words(name) not in spellings):
        similar = difflib.get_close_matches(name, trained - held_out, 1, 0.8)
        if similar or _is_placeholder_class(name) or not trained & held_out:
            hint = f" Is it {similar[0]!r}?" if similar else ""
            raise InputError(
                f"{split_directory}/{name} is not among the training classes.{hint} Rename it, or "
                "move it away if its images have no labels. To accept it, pass "
                "--config.data.layout=split/class"
            )


def _read_splits_in_classes(level: _Level) -> list[FileEntry]:
    """Images that are in a class, but in none of its split directories, are training images."""
    is_nested = any(len(below) > 1 for files in level.values() for below in files.values())
    if is_nested or any(map(_is_partition, level)):
        raise InputError(
            f"Each of {_format_examples(level)} has splits of its own, as folds or separate data "
            "sets do. Give one of them as data.path, or say what the levels are, as in "
            "--config.data.layout=class/split or '*/split/class'"
        )
    return [
        FileEntry(path, label, _require_split_name("".join(directories) or "train"))
        for label, files in level.items()
        for path, directories in files.items()
    ]


def _read_classes(level: _Level, split: str, layout_prefix: str) -> list[FileEntry]:
    """Takes the directories of `level` for classes, unless they look like something else."""
    flag = f"--config.data.layout={layout_prefix}"
    subdirectories = {name: _get_subdirectories(files) for name, files in level.items()}
    counts = Counter(n for names in subdirectories.values() for n in set(map(str.casefold, names)))
    shared = sorted(
        name
        for name in set().union(*(names for names in subdirectories.values() if len(names) > 1))
        if counts[name.casefold()] > 1
        and not (SUBJECT_ID.match(name) or paths.FORMAT_NAME.fullmatch(name))
    )
    if shared:
        raise InputError(
            f"The directories {_format_examples(level)} have subdirectories of the same names "
            f"({_format_examples(shared)}), so either level could be the classes. Say which:\n"
            f"  {flag}group/class  for folds, sites or people above the classes\n"
            f"  {flag}class/group  for people or other groups within each class\n"
            f"  {flag}class        for all that is below each class\n"
            f"  {flag}class/{shared[0]}  for only those directories"
        )
    names = set(level).union(*(below for files in level.values() for below in files.values()))
    for name in sorted(filter(_is_held_out_name, names)):
        has_opposite = f"in{name.lower()}" in map(str.lower, names)  # `valid` beside `invalid`.
        if paths.parse_split_name(name) != split and not has_opposite:
            raise InputError(
                f"The directory {name} is named for a split, but is among or below the classes. "
                f"Sort the images into train/CLASS and test/CLASS or, if it is no split, pass "
                f"{flag}class"
            )
    common_words = set.intersection(*(set(paths.split_words(name)) for name in level))
    are_partitions = len(level) > 1 and any(map(_PARTITION_WORD.fullmatch, common_words))
    suspects = [name for name in level if are_partitions or _is_partition(name)]
    nested = [name for name in level if subdirectories[name]]
    if len(nested) == 1 and len(subdirectories[nested[0]]) > 1:
        is_whole_data_set = len(level[nested[0]]) > 0.8 * sum(map(len, level.values()))
        suspects += nested * is_whole_data_set
    if suspects and (len(level) < 10 or 2 * len(suspects) >= len(level)):
        advice = "Give the directory that holds the class directories as data.path."
        raise InputError(
            f"The directory {suspects[0]} looks like a part of the data and not like a class, so "
            f"its images have no label. {advice if subdirectories[suspects[0]] else _LABEL_ADVICE} "
            f"If {_format_examples(level)} are the classes, pass {flag}class"
        )
    return [FileEntry(file, label, split) for label, files in level.items() for file in files]


def _apply_layout(root: Path, files: Sequence[Path], layout: str) -> list[FileEntry]:
    roles = layout.strip("/").split("/")
    if roles.count("class") != 1 or roles.count("split") > 1:
        raise InputError(
            "data.layout names each level of directories: class (once), split, group, * for any "
            f"name, or a directory's own name. An example is split/group/class. Got {layout!r}."
        )
    entries, excluded = [], []
    for file in files:
        pairs = list(zip(roles, paths.get_relative_parts(file.parent, root), strict=False))
        matches = all(role in ("class", "split", "group", "*", name) for role, name in pairs)
        if matches and len(pairs) == len(roles):
            names = dict(pairs)
            split = _require_split_name(names.get("split", "train"))
            group = "/".join(name for role, name in pairs if role == "group")
            entries.append(FileEntry(file, names["class"], split, group))
        else:
            excluded.append(file)
    if not entries:
        raise InputError(f"No image in {root} is in directories that match data.layout={layout}.")
    if excluded:
        log.warning(
            "Excluded %d images outside data.layout, such as %s", len(excluded), excluded[0]
        )
    return entries
