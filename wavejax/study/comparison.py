"""`compare`, for Python programs and notebooks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from ml_collections import ConfigDict

from wavejax.study import runner
from wavejax.study import variants as expansion
from wavejax.study.registration import StudyOptions
from wavejax.study.variants import Choices, ConfigSource, Fields


def compare(
    config: ConfigSource,
    vary: Choices | None = None,
    *,
    workdir: str | Path,
    overrides: Fields | None = None,
    variants: Mapping[str, Fields] | None = None,
    seeds: int = 3,
    folds: int | Literal["all"] | None = None,
    tune: Choices | None = None,
    split: Literal["validation", "test"] | None = None,
    match_parameters: bool = False,
    share: tuple[int, int] = (0, 1),
    robustness: bool = True,
) -> list[dict[str, Any]]:
    """Trains variants over several seeds, writes their report, and prints its main tables.

    It does what `wavejax compare` does. The same call resumes after an interruption. A run that
    fails stops no other, and is counted in its row's `failed`.

    Args:
      config: A bundled config's name, a config file, or a config.
      vary: The values to try for each field, baseline first. Several fields give every combination.
      workdir: The study directory.
      overrides: The fields that all variants change.
      variants: The fields that each named variant changes, in place of the config's own variants.
      seeds: The number of runs of each variant. A verdict needs three.
      folds: The number of folds to cross-validate with. `"all"` leaves one group out at a time.
      tune: The values that each variant chooses from, by field. `None` tunes what the config
        declares, and `{}` nothing.
      split: The split to report. The default is validation. With `folds` it is the held-out folds,
        and for a config with no validation split it is test.
      match_parameters: Whether to scale each variant's width to the first one's parameter count.
      share: `(i, n)` trains only shard `i` of `n` of the runs, for a job array.
      robustness: Whether to measure a classifier under shifts, noise, blur and loss of contrast.

    Returns:
      The rows of `results.csv`, one for each variant of the study. Accuracies run from 0 to 1, and
      an empty cell is `None`.

    Raises:
      InputError: If an argument is invalid, or the directory has runs of another config, other
        data or other code. The directory is then unchanged.

    Example:
      Called as `compare("digits_liftmax", {"model.pool": ["max", "lift+max"]}, workdir="pools")`,
      it returns two rows, and `rows[1]["verdict"]` is `"no clear difference"`.
    """
    arguments, defaults = dict(locals()), compare.__kwdefaults__ or {}
    from wavejax.study.report.writer import write_report  # Matplotlib is slow to import.

    # The report shows the call that reproduces the whole study.
    words = ["config" if isinstance(config, ConfigDict) else repr(str(config))]
    for name, value in (arguments | {"workdir": str(workdir)}).items():
        if name not in ("config", "share") and value != defaults.get(name):
            words.append(f"{name}={value!r}")
    command = f"wavejax.study.compare({', '.join(words)})"
    expanded = expansion.expand_variants(config, overrides or {}, vary or {}, tune, variants)
    if match_parameters:
        expanded = expansion.match_parameters(expanded)
    options = StudyOptions(seeds, folds, split, robustness, command, share)
    runner.run_study(workdir, expanded, options)
    return write_report(workdir, split)
