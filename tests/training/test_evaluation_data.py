"""With `--data` or `train.init_from`, no held-out score includes an image that a run trained on."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.data.helpers import load_source, make_settings, make_smooth_images
from tests.helpers import make_tiny_config, write_class_directories, write_image
from wavejax import InputError
from wavejax.training import train
from wavejax.training.evaluation_data import compute_overlap_mask, load_evaluation_data
from wavejax.training.run_directory import RunDirectory

CLASSES = ("ant", "bee", "cat")
NAMES = [f"{CLASSES[index % 3]}/p{index // 3:02}_{index}.png" for index in range(60)]
IMAGES, NEW_IMAGES = make_smooth_images(60), make_smooth_images(60, seed=9)


def write_images(root, names, images=IMAGES):
    for name, image in zip(names, images, strict=True):
        write_image(root / name, image)
    return root


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run on twenty people, whose data has moved to `data` beside it."""
    root = tmp_path_factory.mktemp("runs")
    config = make_tiny_config(write_images(root / "original", NAMES), train__epochs=1)
    train(config, root / "run")
    (root / "original").rename(root / "data")
    return root / "run"


def get_indices(run, split):
    """Returns the positions in `NAMES` of the images in one of the run's splits."""
    stored = RunDirectory(run).read_splits()
    return sorted(map(NAMES.index, stored.names[stored.indices[split]]))


def get_names(run, split, names=NAMES):
    return sorted(names[index] for index in get_indices(run, split))


def list_scored(run, data, split="test"):
    evaluation_data = load_evaluation_data(run, [split], data)
    [indices] = evaluation_data.splits.values()
    return sorted(evaluation_data.names[index] for index in indices)


def test_moved_data_must_be_named_and_has_the_runs_splits(run):
    with pytest.raises(InputError, match=r"no longer at .*--data"):
        list_scored(run, None)
    assert list_scored(run, run.parent / "data") == get_names(run, "test")
    held_out = sorted(get_names(run, "test") + get_names(run, "validation"))
    assert list_scored(run, run.parent / "data", "all") == held_out


def test_an_added_image_is_scored_unless_its_person_was_trained_on(run, tmp_path):
    person = get_names(run, "train")[0][4:7]
    added = ["ant/p99_60.png", f"bee/{person}_61.png"]
    write_images(tmp_path, NAMES + added, [*IMAGES, *NEW_IMAGES[:2]])
    assert list_scored(run, tmp_path) == sorted([*get_names(run, "test"), added[0]])
    assert list_scored(run, tmp_path, "validation") == get_names(run, "validation")


@pytest.mark.parametrize(
    "transform", [lambda x: x, np.fliplr, lambda x: Image.fromarray(x).resize((24, 40))]
)
@pytest.mark.parametrize("has_splits", [False, True])
def test_renamed_jpeg_copies_keep_the_runs_splits(transform, has_splits, run, tmp_path):
    directories = ["train/", "test/"] if has_splits else ["", ""]
    names = [f"{directories[i % 2]}{name[:4]}x{i}.jpg" for i, name in enumerate(NAMES)]
    write_images(tmp_path, names, map(transform, IMAGES))
    for name in get_names(run, "train", names)[:10]:
        (tmp_path / name).unlink()
    assert list_scored(run, tmp_path) == get_names(run, "test", names)


def test_edited_images_are_matched_by_their_names(run, tmp_path):
    write_images(tmp_path, NAMES, IMAGES[:, 3:, 3:])
    assert list_scored(run, tmp_path) == get_names(run, "test")


def test_a_run_without_thumbnails_matches_by_names(run, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    stored = RunDirectory(run).read_splits()
    stored._replace(thumbnails=None, subjects=None).write(tmp_path / "run" / "splits.npz")
    names = [f"{('train', 'test')[i % 2]}/{name[:-3]}jpg" for i, name in enumerate(NAMES)]
    data = write_images(tmp_path / "data", names)
    assert list_scored(tmp_path / "run", data) == get_names(run, "test", names)


def test_only_training_images_leave_nothing_to_score(run, tmp_path):
    indices = get_indices(run, "train")
    write_images(tmp_path, [f"{NAMES[i][:4]}copy{i}.png" for i in indices], IMAGES[indices])
    with pytest.raises(InputError, match="no test images that the run did not train on"):
        list_scored(run, tmp_path)


@pytest.mark.parametrize("suffix", ["_new.png", ".png"])
def test_new_images_of_trained_people_are_excluded_and_counted(suffix, run, tmp_path, caplog):
    names = [name.replace(".png", suffix) for name in NAMES]
    if suffix == ".png":  # Only a table identifies the people.
        names = [f"{name[:4]}x{index}.png" for index, name in enumerate(NAMES)]
        rows = [f"{name},patient{index // 3}" for index, name in enumerate(names)]
        (tmp_path / "people.csv").write_text("\n".join(["file,subject", *rows]))
        run = shutil.copytree(run, tmp_path / ".run")
        stored = RunDirectory(run).read_splits()
        subjects = np.array([f"patient{int(name[5:7])}" for name in stored.names])
        stored._replace(subjects=subjects).write(run / "splits.npz")
    write_images(tmp_path, names, NEW_IMAGES)
    assert list_scored(run, tmp_path) == get_names(run, "test", names)
    assert f"Excluded {len(get_indices(run, 'train'))} images" in caplog.text


def test_other_data_is_scored_whole_with_the_runs_labels(run, tmp_path):
    data = write_class_directories(tmp_path, 8, CLASSES[1:], seed=5)
    evaluation_data = load_evaluation_data(run, ["test"], data)
    assert evaluation_data.targets[evaluation_data.splits["all"]].tolist() == [1] * 4 + [2] * 4
    write_image(tmp_path / "dog" / "0.png", NEW_IMAGES[0])
    with pytest.raises(InputError, match="does not know:\n  dog"):
        list_scored(run, tmp_path)


def test_the_overlap_with_a_new_run_includes_mirrored_copies_in_other_classes(run, tmp_path):
    images = np.concatenate([IMAGES[:, :, ::-1], NEW_IMAGES])
    np.savez(tmp_path / "data.npz", x=images, y=np.arange(120) % 2)
    dataset = load_source(tmp_path / "data.npz")
    overlap = compute_overlap_mask(RunDirectory(run), dataset, make_settings())
    assert np.flatnonzero(overlap).tolist() == get_indices(run, "train")
