"""Checks that a source's labels and images are ones that a classifier can be trained on."""

import difflib
import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from wavejax.data import paths
from wavejax.data.manifest import Manifest
from wavejax.errors import InputError

log = logging.getLogger(__name__)

REGRESSION_ADVICE = "The trainer does classification, not regression. Bin the values into classes."
MULTI_LABEL_ADVICE = "Multi-label data is not supported: each image needs exactly one class."

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_MAX_GRADE_COUNT = 5  # Fractional labels such as 0, 0.5, 1, 2 and 3 are still classes.
_MAX_SINGLETON_CLASS_COUNT = 3  # More classes with one image are a long tail, not typos.
_MAX_SIGNAL_CHANNELS = 15


def validate_class_count(manifest: Manifest) -> None:
    """Raises `InputError` if there is only one class."""
    if len(names := manifest.class_names) < 2:
        raise InputError(f"The data needs at least two classes, but has only {names[0]!r}.")


def validate_not_signals(manifest: Manifest) -> None:
    """Raises `InputError` if the arrays look like 1-D signals with a few channels."""
    if manifest.arrays:
        height, width, _ = manifest.arrays.sample_shapes[0]
        short, long = sorted([height, width])
        if short == 1 or (short <= _MAX_SIGNAL_CHANNELS and long > 10 * short):
            raise InputError(
                f"The examples have shape ({height}, {width}), which looks like 1-D signals. The "
                "trainer takes images: convert the signals to images, such as scalograms."
            )


def validate_single_label(manifest: Manifest) -> None:
    """Raises `InputError` if the labels are continuous values, or combine several labels."""
    names = manifest.class_names
    if all(map(_NUMBER.fullmatch, names)):
        singleton_count = list(Counter(manifest.labels.tolist()).values()).count(1)
        is_fractional = not all(name.lstrip("-").isdecimal() for name in names)
        if len(names) > _MAX_GRADE_COUNT and (is_fractional or 2 * singleton_count > len(names)):
            raise InputError(
                f"The labels are {len(names):,} different numbers, such as {names[1]}, which look "
                f"like a continuous target. {REGRESSION_ADVICE}"
            )
        return
    # Spaces also occur within single labels, as in `orange juice` beside `orange` and `juice`.
    for separator, min_fraction in ((r"\s*[|;,+/&]\s*", 0), (" ", 0.2)):
        parts = [re.split(separator, re.sub(r"[\[\]'\"]", "", name)) for name in names]
        singles = {words[0] for words in parts if len(words) == 1}
        combinations = [words for words in parts if len(words) > 1]
        union_count = sum(singles.issuperset(words) for words in combinations)
        vocabulary = {word for words in parts for word in words}
        is_sparse = len(vocabulary) < len(names) and len(set(map(len, parts))) > 1
        if union_count > min_fraction * len(names) or (combinations and is_sparse):
            example = next(name for name, words in zip(names, parts, strict=True) if words[1:])
            raise InputError(
                f"Labels such as {example!r} combine several labels. {MULTI_LABEL_ADVICE} To treat "
                "each combination as a class, join its parts with underscores."
            )


def validate_label_spelling(manifest: Manifest) -> None:
    """Raises `InputError` for probable typos in a table's labels, and for the placeholder -1."""
    names, counts = manifest.class_names, Counter(manifest.label_names)
    spellings: dict[str, str] = {}
    for name in names:
        key = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := spellings.setdefault(key, name)) != name and len(name) > 1:
            raise InputError(f"The table spells one class in two ways: {other!r} and {name!r}.")
    singletons = [name for name in names if counts[name] == 1]
    frequent = [name for name in names if counts[name] > 1]
    is_numbered = len(frequent) > 1 and all(name.isdecimal() for name in frequent)
    for name in singletons if len(singletons) <= _MAX_SINGLETON_CLASS_COUNT or is_numbered else ():
        if not name.lstrip("-").isdecimal() and (is_numbered or _is_probable_typo(name, frequent)):
            raise InputError(
                f"One row of the table has the label {name!r}. Is it mistyped? "
                "Correct it, or remove the row."
            )
    if singletons:
        log.warning("%d classes have only one image, such as %r", len(singletons), singletons[0])
    validate_no_placeholder(names)


def validate_no_placeholder(class_names: Sequence[str]) -> None:
    """Raises `InputError` if -1 is a label, unless the classes are -1 and 1."""
    if "-1" in class_names and set(class_names) != {"-1", "1"}:
        raise InputError("Some labels are -1, which usually means unlabelled. Remove those images.")


def validate_spelling_across_splits(labels_and_splits: Iterable[tuple[str, str]]) -> None:
    """Raises `InputError` for `Cat` beside `cat`, unless one split has both, as letters do."""
    splits = defaultdict(set)
    for label, split in labels_and_splits:
        splits[label].add(split)
    spellings: dict[str, str] = {}
    for label in sorted(splits):
        other = spellings.setdefault(re.sub(r"\b[- ]+\b|_", "", label.strip().casefold()), label)
        if other != label and not splits[other] & splits[label]:
            raise InputError(f"The splits spell one class in two ways: {other!r} and {label!r}.")


def _is_probable_typo(name: str, others: Sequence[str]) -> bool:
    """Returns whether `name` extends or nearly equals another label. Numbered labels may."""
    if len(name) < 2 or re.search(r"\d", name):
        return False
    words = set(paths.split_words(name))
    extends = any(
        len(other) > 1 and set() < set(paths.split_words(other)) <= words for other in others
    )
    return extends or bool(difflib.get_close_matches(name, others, 1, 0.8))
