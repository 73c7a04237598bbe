import zipfile

import numpy as np
import pytest

from tests.data.helpers import (
    load_source,
    make_settings,
)
from tests.helpers import make_stripes, write_npz
from wavejax import InputError
from wavejax.config import load_config
from wavejax.data import load_dataset
from wavejax.data.readers import named_sets

(X, Y), (TEST_X, TEST_Y) = make_stripes(30), make_stripes(9, seed=1)


def load_arrays(directory, **arrays):
    np.savez_compressed(directory / "data.npz", **arrays)
    return load_source(directory / "data.npz")


@pytest.mark.parametrize(
    ("pixels", "labels", "names"),
    [
        (lambda x: x, lambda y: y, "012"),
        (lambda x: x[..., 0], lambda y: y[:, None], "012"),
        (lambda x: x / 255, lambda y: y + 1, "123"),
        (lambda x: (x / 255).astype(np.float32), lambda y: y.astype(float), "012"),
        (lambda x: x.astype(">i4"), lambda y: np.array(["a", "b", "é"])[y], "abé"),
        (lambda x: x.astype(float), lambda y: np.array([b"a", b"b", b"c"])[y], "abc"),
        (np.asfortranarray, lambda y: np.eye(3)[y], "012"),
    ],
)
@pytest.mark.parametrize("keys", [("{}_images", "{}_labels"), ("x_{}", "y_{}"), ("X_{}", "Y_{}")])
def test_equivalent_arrays_give_the_same_data(pixels, labels, names, keys, tmp_path):
    arrays = {}
    for split, x, y in (("train", X, Y), ("test", TEST_X, TEST_Y)):
        arrays |= {keys[0].format(split): pixels(x), keys[1].format(split): labels(y)}
    dataset = load_arrays(tmp_path, **arrays)
    np.testing.assert_array_equal(dataset.images, np.concatenate([X, TEST_X]), strict=True)
    assert dataset.targets.tolist() == [*Y, *TEST_Y]
    assert dataset.class_names == tuple(names)
    assert dataset.splits["test"].tolist() == list(range(30, 39))


def test_medmnist_brings_its_own_validation_split(tmp_path):
    arrays = {"train_images": X, "train_labels": Y, "val_images": TEST_X, "val_labels": TEST_Y}
    assert load_arrays(tmp_path, **arrays).splits["validation"].tolist() == list(range(30, 39))


class PickleTrap:
    def __reduce__(self):
        return pytest.fail, ("It was unpickled",)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y_train": np.array([PickleTrap()] * 30)}, "unpickles nothing"),
        ({"x_train": X / 128 - 1}, "ranges do not match"),
        ({"x_train": X * np.nan}, "NaN"),
        ({"x_train": X.astype(np.uint16) * 257, "x_test": TEST_X + np.uint16(9)}, "one scale"),
        ({"x_train": X / 255}, "some run from 0 to 1"),
        ({"x_train": X.transpose(0, 3, 1, 2)}, "channels-last"),
        ({"x_train": X.reshape(30, -1)}, r"shape \(N, H, W\)"),
        ({"x_train": X.repeat(3, -1)}, "differ in shape"),
        ({"y_train": Y[:-1]}, "30 images, but y_train 29 labels"),
        ({"y_train": Y + 0.5}, "not regression"),
        ({"y_train": np.arange(30) * 7, "y_test": np.arange(9) * 5}, "not regression"),
        ({"y_train": np.ones((30, 3))}, "Multi-label"),
        ({"y_train": np.array(["a", "b", "a,b"])[Y], "y_test": np.array(["a"] * 9)}, "Multi-label"),
        ({"y_test": TEST_Y + 3}, "No class of the test split has training images"),
        ({"y_train": Y + 1}, "one from 0, the other from 1"),
        ({"y_train": Y.astype(str)}, "numbers in one, names in the other"),
        ({"y_test": TEST_Y * 0 - 1}, "unlabelled"),
        ({"y_train": Y * 0, "y_test": TEST_Y * 0}, "at least two classes"),
        ({"y_test": None}, "needs both images and labels"),
        ({"train_images": X, "train_labels": Y}, "could be the train split"),
        ({"x_test": X, "y_test": Y}, "Most training images have a copy"),
        ({"x_train": X / 128.0 - 1, "x_test": TEST_X / 256}, "one scale"),
        ({"x_train": (X > 127).astype(np.uint8)}, "0 to 1, but the test images from 0 to 249"),
        ({"y_train": np.eye(10)[Y], "y_test": np.eye(9)[TEST_Y]}, "y_train has 10, y_test has 9"),
        ({"y_train": np.array(["a", "b"] * 15), "y_test": np.array(["A"] * 9)}, "two ways"),
        ({"holdout": TEST_X[:4], "holdout_classes": TEST_Y[:4]}, "what the array holdout is for"),
        ({"val_indices": np.arange(5)}, "what the array val_indices is for"),
        ({"is_val": Y == 0}, "what the array is_val is for"),
        ({"split": np.array(["train"] * 30)}, "Both split and"),
        ({"x_test": None, "y_test": None, "split": Y}, "must hold train, val or test"),
        ({"class_names": np.array(["a", "b"])}, "one distinct name for each label"),
    ],
)
def test_ambiguous_arrays_are_rejected(overrides, message, tmp_path):
    arrays = {"x_train": X, "y_train": Y, "x_test": TEST_X, "y_test": TEST_Y} | overrides
    with pytest.raises(InputError, match=message):
        load_arrays(tmp_path, **{key: value for key, value in arrays.items() if value is not None})


@pytest.mark.parametrize("shape", [(512,), (512, 1), (1, 512), (128, 9), (12, 1000), (512, 1, 1)])
def test_signals_are_rejected(shape, tmp_path):
    signals = np.random.RandomState(0).randn(30, *shape)
    with pytest.raises(InputError, match="trainer takes images"):
        load_arrays(tmp_path, x=signals, y=Y)


def test_other_file_types_are_rejected(tmp_path):
    whole = write_npz(tmp_path / "data.npz").read_bytes()
    (tmp_path / "data.npz").write_bytes(whole[:500])
    with pytest.raises(InputError, match=r"damaged or is not an \.npz file"):
        load_source(tmp_path / "data.npz")
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("cat.png", "")
    with pytest.raises(InputError, match="Unpack it"):
        load_source(tmp_path / "photos.zip")
    with pytest.raises(InputError, match="no file or directory"):
        load_source(tmp_path / "nothing")


def test_statistics_come_from_the_training_split_alone(tmp_path):
    dataset = load_arrays(tmp_path, x_train=X, y_train=Y, x_test=255 - TEST_X, y_test=TEST_Y)
    train = dataset.images[dataset.splits["train"]]
    assert len(train) == 27
    np.testing.assert_allclose(dataset.preprocessing.mean, [train.mean()])
    np.testing.assert_allclose(dataset.preprocessing.divisor, [train.std()])


def test_keys_under_other_names_are_used(tmp_path):
    dataset = load_arrays(
        tmp_path, x=X, y=Y, testX=TEST_X, testY=TEST_Y, classes=np.array(list("cba")), ages=Y
    )
    assert dataset.splits["test"].tolist() == list(range(30, 39))
    assert dataset.class_names == ("c", "b", "a")
    assert (dataset.names[29], dataset.names[30]) == ("train/29", "test/0")
    assert "Did not use the arrays ages" in dataset.description


def test_arrays_of_splits_and_groups_are_used(tmp_path):
    split, subject = np.where(np.arange(30) < 6, "test", "train"), np.arange(30) // 3
    dataset = load_arrays(tmp_path, images=X, labels=Y, split=split, subject_id=subject)
    assert dataset.splits["test"].tolist() == list(range(6))
    assert dataset.groups == [str(number) for number in subject]
    assert len(set(subject[dataset.splits["validation"]])) == 1
    assert len(dataset.splits["validation"]) == 3


def test_the_source_is_known_at_any_size_and_location(tmp_path):
    x, y = make_stripes(200)
    x[3] = x[0]
    x[3, 0, 0] += 1  # At a small size, this is an exact copy.
    first = load_arrays(tmp_path, x=x, y=y)
    small = load_source((tmp_path / "data.npz").rename(tmp_path / "moved.npz"), size=4, channels=3)
    np.testing.assert_array_equal(small.images[0], small.images[3])
    np.testing.assert_equal(small.splits, first.splits)
    np.testing.assert_array_equal(small.digests, first.digests)
    other = load_source(tmp_path / "moved.npz", split_seed=1, folds=3)
    assert first.source_fingerprint == small.source_fingerprint == other.source_fingerprint
    assert first.fingerprint == small.fingerprint != other.fingerprint
    assert load_arrays(tmp_path, x=x, y=y[::-1]).source_fingerprint != first.source_fingerprint


def test_stored_splits_are_applied(tmp_path):
    first = load_source(write_npz(tmp_path / "data.npz"), split_seed=5)
    again = load_dataset(make_settings(tmp_path / "data.npz"), splits=first.splits)
    assert (again.fingerprint, again.preprocessing) == (first.fingerprint, first.preprocessing)
    with pytest.raises(InputError, match="fewer images"):
        load_dataset(make_settings(write_npz(tmp_path / "data.npz", 30)), splits=first.splits)


@pytest.mark.parametrize(
    "overrides",
    [
        {"test_fraction": 0.5},
        {"attribute": "Male"},
        {"checksums": False},
        {"validation_split": "extra"},
        {"group_pattern": "x"},
        {"label_column": "x"},
        {"layout": "class"},
        {"fold": 1},
        {"extra_validation": True},
        {"folds": 3, "test_fraction": 0.5},
        {"validation_fraction": 0, "split_seed": 1},
    ],
)
def test_a_setting_that_would_have_no_effect_is_rejected(overrides, tmp_path):
    with pytest.raises(InputError, match=f"data.{list(overrides)[-1]}=.* no effect"):
        load_source(write_npz(tmp_path / "data.npz"), **overrides)


@pytest.mark.parametrize("name", ["svhn_liftmax", "celeba_lcckmsvm"])
def test_a_path_replaces_what_a_config_asks_of_tfds(name, tmp_path):
    config = load_config(name, {"data.path": str(write_npz(tmp_path / "data.npz"))})
    assert load_dataset(config.data).class_names == ("0", "1", "2")


def test_a_local_copy_of_a_benchmark_keeps_its_published_splits(tmp_path, monkeypatch):
    monkeypatch.setitem(named_sets.NAMED_SETS, "mnist", named_sets.NamedSet(1, 3, 39))
    test_images = np.concatenate([X[:1], X[1:2, :, ::-1], TEST_X[2:]])
    np.savez(tmp_path / "data.npz", x_train=X, y_train=Y, x_test=test_images, y_test=TEST_Y)
    for name, training_count in (("mnist", 30), ("cifar10", 28)):
        dataset = load_source(tmp_path / "data.npz", name=name, validation_fraction=0)
        assert len(dataset.splits["train"]) == training_count


def test_a_size_that_would_write_gigabytes_is_rejected():
    with pytest.raises(InputError, match=r"1,797 images of 8x8 pixels to 4096x4096.*30 GB"):
        load_source(size=4096)
