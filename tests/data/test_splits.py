import numpy as np
import pytest

from tests.data.helpers import (
    load_source,
    make_settings,
    make_smooth_images,
)
from tests.helpers import make_stripes, write_npz
from wavejax import InputError
from wavejax.data import build_dataset, get_max_fold_count
from wavejax.data.collection import find_connected_components
from wavejax.data.splits import make_splits, remove_leaked_examples


def draw_splits(labels, digests=None, groups=None, source_splits=None, seed=0, **overrides):
    columns = [np.arange(len(labels)), digests, groups]
    group_ids = find_connected_components([np.array(c, str) for c in columns if c is not None])
    split_ids = remove_leaked_examples(np.array(source_splits or [0] * len(labels)), group_ids)
    return make_splits(np.array(labels), split_ids, group_ids, make_settings(**overrides), seed)[0]


def test_each_class_gives_its_fraction():
    labels = np.repeat([0, 1, 2, 3], [1000, 100, 3, 1])
    counts = {
        name: np.bincount(labels[part], minlength=4).tolist()
        for name, part in draw_splits(labels).items()
    }
    assert counts == {
        "train": [720, 72, 1, 1],
        "validation": [80, 8, 1, 0],
        "test": [200, 20, 1, 0],
    }


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("grouped", [False, True])
def test_no_image_or_group_is_in_two_splits(seed, grouped):
    random = np.random.RandomState(seed)
    labels, digests = random.randint(3, size=200), random.randint(1500, size=200)
    groups = random.randint(60, size=200).astype(str)
    parts = draw_splits(labels, digests, list(groups) if grouped else None).values()
    assert sorted(np.concatenate(list(parts))) == list(range(200))
    for keys in (digests, groups) if grouped else (digests,):
        assert sum(len(set(keys[part])) for part in parts) == len(set(keys))


def test_a_training_image_that_is_also_a_test_image_is_left_out(caplog):
    parts = draw_splits([0, 1] * 6, [*range(10), 0, 99], source_splits=[0] * 10 + [2] * 2)
    assert 0 not in [*parts["train"], *parts["validation"]]
    assert parts["test"].tolist() == [10, 11]
    assert "Excluded 1 images" in caplog.text


def test_too_few_images_are_rejected():
    with pytest.raises(InputError, match="Too few"):
        draw_splits([0, 0, 1, 1])


@pytest.mark.parametrize("folds", [2, 5, 23])
@pytest.mark.parametrize("seed", range(3))
def test_folds_test_each_image_once_and_keep_groups_whole(folds, seed):
    random = np.random.RandomState(seed)
    labels, groups = random.randint(3, size=300), random.randint(23, size=300)
    parts = [
        draw_splits(labels, groups=groups, folds=folds, fold=n, split_seed=seed)
        for n in range(folds)
    ]
    assert sorted(np.concatenate([part["test"] for part in parts])) == list(range(300))
    for part in parts:
        assert sum(len(set(groups[indices])) for indices in part.values()) == 23
        assert sum(map(len, part.values())) == 300
        assert abs(len(set(groups[part["test"]])) - 23 / folds) < 2


def test_folds_are_stratified():
    labels = np.repeat([0, 1, 2], [100, 10, 5])
    for fold in range(5):
        assert np.bincount(labels[draw_splits(labels, folds=5, fold=fold)["test"]]).tolist() == [
            20,
            2,
            1,
        ]


def test_the_sources_test_split_stays_out_of_the_folds(tmp_path):
    x, y = make_stripes(40)
    np.savez(tmp_path / "a.npz", x=x, y=y, split=["train"] * 20 + ["val"] * 10 + ["test"] * 10)
    parts = [load_source(tmp_path / "a.npz", folds=3, fold=n).splits for n in range(3)]
    assert sorted(np.concatenate([part["test"] for part in parts])) == list(range(30))
    assert max(indices.max() for part in parts for indices in part.values()) == 29


def test_there_are_no_more_folds_than_groups(tmp_path):
    x, y = make_stripes(36)
    np.savez(tmp_path / "data.npz", x=x, y=y, groups=np.arange(36) // 6)
    assert get_max_fold_count(make_settings(tmp_path / "data.npz")) == 6
    with pytest.raises(InputError, match="only 6 groups"):
        load_source(tmp_path / "data.npz", folds=7)
    with pytest.raises(InputError, match="from 0 to 5, got 6"):
        load_source(tmp_path / "data.npz", folds=6, fold=6)


LABELS = np.repeat([0, 1, 2], 100)


def count_per_class(parts):
    return [np.bincount(LABELS[indices], minlength=3).tolist() for indices in parts.values()]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, [18, 2, 20]),
        ({"validation_fraction": 0}, [20, 0, 20]),
        ({"extra_validation": True}, [20, 8, 20]),
        ({"validation_fraction": 0, "test_fraction": None}, [20, 0, 80]),
        ({"folds": 4}, [18, 2, 25]),
    ],
)
def test_train_per_class_counts(overrides, expected):
    first, second = (
        draw_splits(LABELS, seed=seed, train_per_class=20, **overrides) for seed in (0, 1)
    )
    assert count_per_class(first) == [[count] * 3 for count in expected]
    assert set(first["train"]) != set(second["train"])
    assert (set(first["test"]) == set(second["test"])) == ("test_fraction" not in overrides)
    if "extra_validation" in overrides:
        assert set(first["validation"]) == set(second["validation"])


def test_a_larger_train_per_class_gives_a_superset():
    small, large = (draw_splits(LABELS, train_per_class=n, validation_fraction=0) for n in (5, 20))
    assert set(small["train"]) < set(large["train"])
    with pytest.raises(InputError, match="no class has more than 80"):
        draw_splits(LABELS, train_per_class=81)


def test_train_per_class_leaves_the_sources_validation_split_unused():
    parts = draw_splits(LABELS, source_splits=[0, 0, 1, 2] * 75, train_per_class=10)
    assert count_per_class(parts) == [[9] * 3, [1] * 3, [25] * 3]
    assert (parts["validation"] % 4 < 2).all()


def test_testing_on_all_other_images_keeps_groups_apart():
    groups = np.arange(300) % 20
    parts = draw_splits(LABELS, groups=groups, train_per_class=12, test_fraction=None)
    assert sum(len(set(groups[indices])) for indices in parts.values()) == 20
    assert count_per_class(parts)[2] == [85] * 3


def test_tuning_sees_neither_the_validation_nor_the_test_images(tmp_path):
    usual, tuning = (
        load_source(write_npz(tmp_path / "a.npz"), tuning=t).splits for t in (False, True)
    )
    assert sorted([*tuning["train"], *tuning["validation"]]) == usual["train"].tolist()
    assert len(tuning["validation"]) == 6
    np.testing.assert_array_equal(tuning["test"], usual["test"])


def test_build_dataset_stratifies_and_keeps_copies_together():
    images = make_smooth_images(40)
    images[30:] = images[:10, :, ::-1]
    targets, strata = images.mean((1, 2)), np.arange(40) % 2 * 7
    dataset = build_dataset(images, targets, make_settings(), strata=strata)
    assert (dataset.images.shape, dataset.class_names) == ((40, 12, 12, 3), ())
    np.testing.assert_array_equal(dataset.targets, targets)
    assert set(strata[dataset.splits["test"]]) == {0, 7}
    for indices in dataset.splits.values():
        assert set(indices[indices < 10] + 30) == set(indices[indices >= 30])
    other = build_dataset(images, targets + 0.25, make_settings(), splits=dataset.splits)
    assert other.preprocessing == dataset.preprocessing
    assert other.fingerprint != dataset.fingerprint
    with pytest.raises(InputError, match="N rows"):
        build_dataset(images, targets[1:], make_settings())
