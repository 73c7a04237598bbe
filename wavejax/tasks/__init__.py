"""Tasks, which define what a model predicts and how it is scored, and their registry."""

from collections.abc import Sequence

from ml_collections import ConfigDict

from wavejax.data import Preprocessing
from wavejax.errors import InputError, check_choice
from wavejax.tasks.base import Baseline, Columns, Metric, MetricValues, Task, TrainingData
from wavejax.tasks.classification import Classification
from wavejax.tasks.restoration import Restoration

__all__ = [
    "TASKS",
    "Baseline",
    "Classification",
    "Columns",
    "Metric",
    "MetricValues",
    "Restoration",
    "Task",
    "TrainingData",
    "create_task",
    "get_task_class",
    "register_task",
]

TASKS: dict[str, type[Task]] = {"classification": Classification, "restoration": Restoration}

_BUILT_IN_NAMES = frozenset(TASKS)


def register_task(name: str, task_class: type[Task]) -> None:
    """Makes a task available as `task.name`, in this process.

    Args:
      name: The value of `task.name` that selects the task.
      task_class: A subclass of `Task`.

    Raises:
      InputError: If `name` is that of a built-in task.
    """
    if name in _BUILT_IN_NAMES:
        raise InputError(f"{name!r} is a built-in task. Register yours under another name.")
    TASKS[name] = task_class


def get_task_class(config: ConfigDict) -> type[Task]:
    """Returns the class that `config.task.name` selects."""
    check_choice("task.name", config.task.name, TASKS)
    return TASKS[config.task.name]


def create_task(
    config: ConfigDict, class_names: Sequence[str], preprocessing: Preprocessing
) -> Task:
    """Creates the task of a run."""
    return get_task_class(config).from_config(config, class_names, preprocessing)
