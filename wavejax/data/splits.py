"""Draws training, validation and test splits that share no group."""

import logging
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict
from scipy import sparse

from wavejax.errors import InputError

log = logging.getLogger(__name__)

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
UNUSED = -1

_TUNING_FRACTION = 0.2  # The validation fraction for tuning, if `data.validation_fraction` is 0.


def encode_group_ids(groups: Sequence[str]) -> np.ndarray:
    """Returns an integer for each group name. Each "" gets a distinct one."""
    names = np.asarray(groups)
    group_ids = np.unique(names, return_inverse=True)[1]
    return np.where(names == "", len(names) + np.arange(len(names)), group_ids)


def remove_leaked_examples(
    split_ids: np.ndarray, group_ids: np.ndarray, held_out: Sequence[int] = (TEST, VALIDATION)
) -> np.ndarray:
    """Returns `split_ids` with `UNUSED` where an image's group is in a later `held_out` split."""
    split_ids = split_ids.copy()
    for split_id in held_out:
        is_earlier = (split_ids != UNUSED) & (split_ids < split_id)
        is_leaked = is_earlier & np.isin(group_ids, group_ids[split_ids == split_id])
        if is_leaked.any():
            message = "Excluded %d images that have a copy or a group member in the %s split"
            log.warning(message, is_leaked.sum(), SPLITS[split_id])
            split_ids[is_leaked] = UNUSED
    return split_ids


def make_splits(
    strata: np.ndarray,
    split_ids: np.ndarray,
    group_ids: np.ndarray,
    settings: ConfigDict,
    seed: int = 0,
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Returns the indices of each split, and log lines that say how each was drawn.

    The splits that `split_ids` lacks are drawn from `TRAIN`, in whole groups, with their fraction
    of each stratum. The run's `seed` draws only `data.train_per_class`.
    """
    split_ids = split_ids.copy()
    random = np.random.RandomState(settings.split_seed)  # Its stream is stable across versions.
    methods = {
        split_id: "the source's own" if (split_ids == split_id).any() else ""
        for split_id in (TEST, VALIDATION)
    }
    per_class = settings.train_per_class

    def draw_split(split_id: int, fraction: float | None) -> None:
        if methods[split_id] or not fraction:
            return
        pool = np.flatnonzero(split_ids == TRAIN)
        is_drawn = _draw_groups(strata[pool], group_ids[pool], fraction, random)
        if not is_drawn.any():
            raise InputError(
                f"Too few distinct images or groups to hold out a {SPLITS[split_id]} split: some "
                "class needs at least three. Add data, set data.validation_fraction=0 or, if the "
                "groups are not subjects, data.split=random."
            )
        split_ids[pool[is_drawn]] = split_id
        owner = "each class's" if strata.any() else "the"
        methods[split_id] = f"about {100 * fraction:g}% of {owner} training images"

    def discard_validation_split() -> None:
        split_ids[split_ids == VALIDATION], methods[VALIDATION] = UNUSED, ""

    if settings.folds:
        pool = np.flatnonzero(split_ids == TRAIN)
        folds = assign_folds(strata[pool], group_ids[pool], settings.folds, random)
        split_ids[pool[folds == settings.fold]] = TEST
        methods[TEST] = f"fold {settings.fold} of {settings.folds} stratified folds, counted from 0"
    draw_split(TEST, settings.test_fraction)
    if not per_class or settings.extra_validation:
        draw_split(VALIDATION, settings.validation_fraction)
    notes = []
    if per_class:
        if not settings.extra_validation:
            discard_validation_split()
        run_random = np.random.RandomState([settings.split_seed, seed])
        rest_id = UNUSED if methods[TEST] else TEST
        notes = [_subsample_strata(strata, split_ids, group_ids, per_class, run_random, rest_id)]
        methods[TEST] = methods[TEST] or "all the other images"
        draw_split(VALIDATION, settings.validation_fraction)
    if settings.tuning:
        discard_validation_split()
        draw_split(VALIDATION, settings.validation_fraction or _TUNING_FRACTION)
        methods[VALIDATION] += ", drawn anew for tuning"
    notes += [f"The {SPLITS[i]} split is {method or 'empty'}" for i, method in methods.items()]
    return {name: np.flatnonzero(split_ids == i) for i, name in enumerate(SPLITS)}, notes


def _subsample_strata(
    strata: np.ndarray,
    split_ids: np.ndarray,
    group_ids: np.ndarray,
    count: int,
    random: np.random.RandomState,
    remainder_id: int,
) -> str:
    """Keeps `count` images of each stratum in `TRAIN`, in place. Larger counts add to them."""
    pool = random.permutation(np.flatnonzero(split_ids == TRAIN))
    if remainder_id == TEST:  # Draws whole groups in turn, so that other groups remain for testing.
        _, first, inverse = np.unique(group_ids[pool], return_index=True, return_inverse=True)
        pool = pool[np.argsort(first[inverse], kind="stable")]
    pool = pool[np.argsort(strata[pool], kind="stable")]
    _, starts, sizes = np.unique(strata[pool], return_index=True, return_counts=True)
    if count > sizes.max():
        raise InputError(
            f"data.train_per_class is {count}, but no class has more than {sizes.max()} images "
            "outside the held-out splits."
        )
    is_kept = np.arange(len(pool)) - np.repeat(starts, sizes) < count
    remainder = pool[~is_kept]
    split_ids[remainder] = UNUSED
    if remainder_id == TEST:
        split_ids[remainder[~np.isin(group_ids[remainder], group_ids[pool[is_kept]])]] = TEST
        if not (split_ids == TEST).any():
            raise InputError(f"data.train_per_class={count} leaves no image or group to test on.")
    note = f"The seed drew {count:,} images of each class"
    small_count = (sizes < count).sum()
    return f"{note}, or all of the {small_count} classes that have fewer" if small_count else note


def assign_folds(
    strata: np.ndarray, group_ids: np.ndarray, fold_count: int, random: np.random.RandomState
) -> np.ndarray:
    """Returns each image's fold. Each group, largest first, joins the fold short of its strata."""
    _, first, inverse, sizes = np.unique(group_ids, True, True, True)
    if fold_count > len(sizes):
        raise InputError(
            f"data.folds is {fold_count}, but there are only {len(sizes)} groups or distinct "
            f"images. {len(sizes)} folds leave out one at a time."
        )
    histograms = sparse.csr_array((np.ones(len(strata)), (inverse, strata)))
    stratum_sizes = np.bincount(strata)
    fractions, fold_sizes = np.zeros((len(stratum_sizes), fold_count)), np.zeros(fold_count)
    folds = np.empty(len(sizes), int)
    order = np.argsort(first)[random.permutation(len(sizes))]
    for group in order[np.argsort(-sizes[order], kind="stable")]:
        row = slice(*histograms.indptr[group : group + 2])
        group_strata, counts = histograms.indices[row], histograms.data[row]
        # Rounding lets `fold_sizes` break ties in the same way on every machine.
        fold = np.lexsort((fold_sizes, np.round(counts @ fractions[group_strata], 9)))[0]
        fractions[group_strata, fold] += counts / stratum_sizes[group_strata]
        fold_sizes[fold] += sizes[group]
        folds[group] = fold
    return folds[inverse]


def _draw_groups(
    strata: np.ndarray, group_ids: np.ndarray, fraction: float, random: np.random.RandomState
) -> np.ndarray:
    """Returns a mask of whole groups that hold about `fraction` of each stratum.

    Groups that span the same set of strata form a bucket, and rare sets share one. A bucket of two
    or more groups gives at least one group, and keeps at least one.
    """
    _, first, inverse, sizes = np.unique(group_ids, True, True, True)
    # The sum of one random integer for each stratum is a hash of a set of strata.
    hashes = np.random.RandomState(0).randint(2**40, size=strata.max() + 1, dtype=np.int64)
    pairs = np.unique(inverse.astype(np.int64) * len(hashes) + strata)
    pair_groups, pair_strata = np.divmod(pairs, len(hashes))
    buckets = np.zeros(len(sizes), np.int64)
    np.add.at(buckets, pair_groups, hashes[pair_strata])
    _, bucket_indices, bucket_sizes = np.unique(buckets, return_inverse=True, return_counts=True)
    is_mixed = np.bincount(pair_groups) > 1
    buckets[is_mixed & (bucket_sizes[bucket_indices] * fraction < 1)] = -1

    is_drawn = np.zeros(len(sizes), bool)
    order = np.argsort(first)[random.permutation(len(sizes))]  # Independent of the groups' names.
    order = order[np.argsort(buckets[order], kind="stable")]
    for groups in np.split(order, np.flatnonzero(np.diff(buckets[order])) + 1):
        if len(groups) > 1:
            totals = np.cumsum(sizes[groups])
            is_drawn[groups[: 1 + np.abs(totals[:-1] - fraction * totals[-1]).argmin()]] = True
    return is_drawn[inverse]
