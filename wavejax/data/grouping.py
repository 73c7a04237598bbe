"""Infers from file names which images show the same subject. When in doubt, it groups them.

A false group only makes a split stricter, while a missed one invalidates the test score.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wavejax.data import paths
from wavejax.errors import InputError, format_item_list

# `sub`, `case` and `person` also number the crops of one photo, so they count only at the start.
SUBJECT_ID = re.compile(
    r"((?<![a-z])(?:subj|subject|patient|participant|donor)|^(?:sub|case|person))"
    r"[-_ ]?(?:id|no)?[-_ ]?0*(\d+)",
    re.IGNORECASE,
)

_DATE = re.compile(r"(?:19|20)\d\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?(?:0[1-9]|[12]\d|3[01])")
_TOKEN = re.compile(rf"{_DATE.pattern}(?![^\W_])|[^\W_]+")
_UNSEPARATED = re.compile(r"([^\W\d]{3,})?([^\W\d]{0,2}\d+)([^\W\d]+\d*)?")  # anna1, P07a
_ID_CODE = re.compile(r"\D{0,2}\d{1,7}")
# A number after one of these words is an imaging condition, under which subjects recur.
_CONDITION_WORD = re.compile(
    r"scale|zoom|view|pose|angle|cam|camera|channel|band|level|fold|batch|part|shard|aug|day|week"
    r"|visit|ses|session|run"
)
_COUNTER_WORD = re.compile(rf"{_CONDITION_WORD.pattern}|slice|frame")
_MODALITY = re.compile(r"t[0-3](w|wi|c|ce|gd)?|flair|dwi|adc|swi|ct|pet|mri|rgb|n?ir|depth")
_LETTERED_ID = re.compile(r"(?![xyzcrtv]\d)\D{1,2}\d+")  # P07, but not a coordinate such as x128.
_GENERIC_WORD = re.compile(
    rf"{_CONDITION_WORD.pattern}|{paths.FORMAT_NAME.pattern}|im|ima?ge?s?|dsc[nf]?|pxl|dji|gopr|pic"
    r"|photos?|screenshot|scan|frame|slice|file|data|left|right|front|back|side|top|raw|orig"
    r"|original|flip|flipped|rot|rotated|crop|video|clip|sub|subject|patient|person|case|train|test"
    r"|axial|coronal|sagittal"
)
_MAX_CLASS_FRACTION = 0.1  # A prefix that covers more of some class is common.
_MAX_RARE_SIZE = 3  # In a small class, an original and two copies still have a rare prefix.
_MIN_SERIES_LENGTH = 3


def get_local_paths(names: Sequence[str], classes: Sequence[str], has_layout: bool) -> list[str]:
    """Returns each file's path without its suffix and the directories of its class and split.

    With `has_layout`, the user has stated the role of the directories above the class, so they go.
    The rows of an array, whose names are only positions, get "".
    """
    result = []
    for name, class_name in zip(names, classes, strict=True):
        *directories, file_name = name.split("/")
        depth = directories.index(class_name) if class_name in directories else len(directories)
        above = [d for d in directories[:depth] if not (has_layout or paths.parse_split_name(d))]
        below = [d for d in directories[depth + 1 :] if not paths.is_split_name(d)]
        local_path = "/".join([*above, *below, paths.strip_image_suffixes(file_name)])
        result.append(local_path * paths.has_image_suffix(name))
    return result


def match_group_pattern(names: Sequence[str], pattern: str) -> list[str]:
    """Returns the first capture group of `pattern` in each file's name, or its whole match."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        message = f"data.group_pattern {pattern!r} is not a regular expression: {error}."
        raise InputError(message) from error
    matches = [regex.search(name.rpartition("/")[2]) for name in names]
    if failed := [name for name, match in zip(names, matches, strict=True) if not match]:
        message = f"data.group_pattern {pattern!r} does not match:{format_item_list(failed)}"
        raise InputError(message)
    return [match[min(1, regex.groups)] or "" for match in matches if match]


def drop_class_ids(ids: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Blanks the IDs that name a class, as in a task that identifies people."""
    counts = Counter(pair for pair in zip(ids, classes, strict=True) if pair[0])
    if not counts or np.median(list(Counter(label for _, label in counts).values())) > 1:
        return list(ids)
    class_sizes = Counter(classes)
    dropped = {id_ for (id_, label), count in counts.items() if 2 * count > class_sizes[label]}
    return ["" if id_ in dropped else id_ for id_ in ids]


def find_name_groups(
    local_paths: Sequence[str],
    classes: Sequence[str],
    copy_ids: np.ndarray,
    split_ids: np.ndarray,
    is_unstated: np.ndarray,
    may_renumber: bool = True,
) -> dict[str, list[str]]:
    """Returns each file's subject ID, such as `patient7`, and failing that its prefix group, or "".

    Args:
      copy_ids: Equal for the copies of one image.
      split_ids: The source's own splits, which may use one prefix for different subjects.
      is_unstated: The files with no stated group. Only groups that include one are returned.
      may_renumber: Whether a name that recurs in two splits shows that each is numbered anew.
    """
    if not is_unstated.any():
        return {}
    ids = [
        (match[1] + match[2]).lower() if match and match[1].lower() != label.lower() else ""
        for match, label in zip(map(SUBJECT_ID.search, local_paths), classes, strict=True)
    ]
    ids = drop_class_ids(ids, classes)
    tokens = [_split_tokens("" if id_ else p) for id_, p in zip(ids, local_paths, strict=True)]
    prefixes = _PrefixTree(tokens, classes, copy_ids).find_groups(split_ids, may_renumber)
    columns = {"the subject ID in each path": ids, "the prefix of each path": prefixes}
    return {
        rule: np.where(np.isin(keys, np.asarray(keys)[is_unstated]), keys, "").tolist()
        for rule, keys in columns.items()
    }


def _split_tokens(local_path: str) -> tuple[str, ...]:
    tokens: list[str] = []
    for token in _TOKEN.findall(local_path.casefold()):
        match = not _MODALITY.fullmatch(token) and _UNSEPARATED.fullmatch(token)
        tokens += filter(None, match.groups()) if match else [token]
    return tuple(tokens)


class _Prefix(NamedTuple):
    tokens: tuple[str, ...]
    members: list[int]


class _PrefixTree:
    """Groups files by the shortest prefix of their tokens that is rare, or is one of a series."""

    def __init__(self, tokens: list[tuple[str, ...]], classes: Sequence[str], copy_ids: np.ndarray):
        self._tokens, self._depths = tokens, [0] * len(tokens)
        self._classes, self._class_sizes, self._copy_ids = classes, Counter(classes), copy_ids
        self._class_words = {name.casefold() for name in self._class_sizes if name[1:].isalpha()}

    def find_groups(self, split_ids: np.ndarray, may_renumber: bool) -> list[str]:
        groups = self._merge_prefixes()
        held_out = [group for group in groups if split_ids[group.members].any()]
        # If each split were numbered anew, most held-out prefixes would recur in another split.
        are_apart = 2 * sum(np.ptp(split_ids[g.members]) > 0 for g in held_out) < len(held_out)
        numbering_ids = split_ids * may_renumber  # Files with one value are numbered together.
        result, name_counts = [""] * len(split_ids), Counter[str]()
        for group in groups:
            parts = defaultdict(list)
            for index in group.members:
                parts[split_ids[index]].append(index)
            is_whole = len(parts) > 1 and self._is_subject(group, numbering_ids, are_apart)
            for members in [group.members] if is_whole else parts.values():
                if len(members) > 1:
                    name = "_".join(group.tokens)
                    name_counts[name] += 1
                    for index in members:
                        result[index] = name + f" ({name_counts[name]})" * (name_counts[name] > 1)
        return result

    def _merge_prefixes(self) -> list[_Prefix]:
        """Joins prefixes that end alike, such as `left_7` and `right_7`, or `sad_P3` and `P3`."""
        prefixes = defaultdict(list)
        for prefix in self._iterate_prefixes((), list(range(len(self._tokens)))):
            first, token = prefix.members[0], prefix.tokens[-1]
            is_serial = len(prefix.members) == 1 and self._tokens[first] == prefix.tokens
            prefixes[token, self._classes[first] * (is_serial and token.isdigit())].append(prefix)
            for index in prefix.members:
                self._depths[index] = len(prefix.tokens)
        groups = []
        for alike in prefixes.values():
            members = [index for prefix in alike for index in prefix.members]
            largest_count = max(Counter(self._classes[index] for index in members).values())
            is_condition = len(alike) == len(members) and largest_count > _MAX_RARE_SIZE
            if len(members) > 1 and not (is_condition and self._is_common(members)):
                groups.append(_Prefix(alike[0].tokens, members))
        return groups

    def _iterate_prefixes(self, parent: tuple[str, ...], members: list[int]) -> Iterator[_Prefix]:
        depth = len(parent)
        for index in self._find_counted_files(parent, members):
            counter, *rest = self._tokens[index][depth:]
            self._tokens[index] = (*parent, *rest, counter)  # `slice_3_P07` is `slice_P07_3`.
        children = self._group_by_token(members, depth)
        common = {token for token, child in children.items() if self._is_common(child)}
        if common and not (parent and _CONDITION_WORD.fullmatch(parent[-1])):
            common -= self._find_series(children, depth)
        for token, child in children.items():
            if token in common:
                yield from self._iterate_prefixes((*parent, token), child)
            else:
                yield _Prefix((*parent, token), child)

    def _group_by_token(self, members: list[int], depth: int) -> dict[str, list[int]]:
        children = defaultdict(list)
        for index in members:
            if depth < len(self._tokens[index]):
                children[self._tokens[index][depth]].append(index)
        return children

    def _find_counted_files(self, parent: tuple[str, ...], members: list[int]) -> list[int]:
        """Returns the files whose next token is a modality or a counter, which precedes their ID.

        `T1_007` has the form of `P1_007`, where the first token is the subject, so only its words
        can tell. `frame12_3` may be a crop of frame 12, so what follows a counter must also look
        like IDs: several in a class that recur, and lettered or in one class.
        """
        depth = len(parent)
        children = self._group_by_token(members, depth)
        imaged = [i for token in filter(_MODALITY.fullmatch, children) for i in children[token]]
        pairs = {(self._classes[index], self._tokens[index][depth]) for index in imaged}
        # Some class must have several modalities. A series past `T3` may be one of subjects.
        if len(pairs) > len({label for label, _ in pairs}) and "t4" not in children:
            return imaged
        if not (parent and _COUNTER_WORD.fullmatch(parent[-1])):
            return []
        counted = [i for token in filter(str.isdigit, children) for i in children[token]]
        has_classes = len({self._classes[index] for index in counted}) > 1
        id_counts, file_count = Counter[str](), 0
        for token, files in self._group_by_token(counted, depth + 1).items():
            labels = {self._classes[index] for index in files}
            is_id = _LETTERED_ID.fullmatch(token) or (has_classes and len(labels) == 1)
            if is_id and not self._is_generic(token):
                id_counts.update(labels if len({self._tokens[i][depth] for i in files}) > 1 else ())
                file_count += len(files)
        is_series = max(id_counts.values(), default=0) >= _MIN_SERIES_LENGTH
        return counted if is_series and file_count > 0.9 * len(counted) else []

    def _is_common(self, members: list[int]) -> bool:
        if len(members) == 1:
            return False
        counts = Counter(self._classes[index] for index in members)
        fraction = max(count / self._class_sizes[label] for label, count in counts.items())
        return fraction > (_MAX_CLASS_FRACTION if len(members) > _MAX_RARE_SIZE else 0.5)

    def _is_generic(self, token: str) -> bool:
        is_word = _GENERIC_WORD.fullmatch(token) or token in self._class_words
        return bool(is_word or _DATE.fullmatch(token))

    def _find_series(self, children: dict[str, list[int]], depth: int) -> set[str]:
        """Returns the tokens that look like IDs, if some class has several of them."""
        spread = Counter(i for child in children.values() for i in set(self._copy_ids[child]))
        ids, class_codes, counts_per_class = set(), set(), Counter[str]()
        for token, child in children.items():
            is_last = all(len(self._tokens[index]) == depth + 1 for index in child)
            is_serial = is_last and (token.isdigit() or len(child) == 1)
            is_stray = len(child) == 1 and not _ID_CODE.fullmatch(token)
            if is_serial or is_stray or self._is_generic(token):
                continue
            if 2 * sum(spread[i] > 1 for i in self._copy_ids[child]) > len(child):
                continue  # It marks copies, as `small` and `large` do.
            counts = Counter(self._classes[index] for index in child)
            [(label, count)] = counts.most_common(1)
            if count > 0.9 * self._class_sizes[label]:
                class_codes.add(token)
            else:
                ids.add(token)
                counts_per_class.update(counts.keys())
        if max(counts_per_class.values(), default=0) < _MIN_SERIES_LENGTH:
            return set()
        max_size = max(len(children[token]) for token in ids)
        return ids | {token for token in class_codes if len(children[token]) <= max_size}

    def _is_subject(self, group: _Prefix, numbering_ids: np.ndarray, are_apart: bool) -> bool:
        """Returns whether a prefix that several splits use means the same subject in each."""
        files = {
            (self._classes[i], self._tokens[i][self._depths[i] :], numbering_ids[i])
            for i in group.members
        }
        if self._is_generic(group.tokens[-1]) or len({ending for _, ending, _ in files}) == 1:
            return False
        is_repeated = len({(label, split) for label, _, split in files}) < len(files)
        are_distinct = len({(label, ending) for label, ending, _ in files}) == len(files)
        return are_apart or (is_repeated and are_distinct)
