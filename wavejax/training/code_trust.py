"""Decides whether the code in a run directory may be executed.

The author of a directory can write anything in it, so nothing there proves that a run is the
user's own. The proof is stored outside: an empty file in the user's state directory, named by the
fingerprint of each piece of code that they have trained with or trusted.
"""

import logging
from pathlib import Path

from wavejax.errors import InputError, format_item_list
from wavejax.files import get_state_directory
from wavejax.migrations.runs import was_trained_by_user
from wavejax.models.user_code import Code
from wavejax.training import checkpoints
from wavejax.training.run_directory import RunDirectory

log = logging.getLogger(__name__)

_trusted_in_process: set[str] = set()  # Fingerprints that could not be written to disk.


def load_trusted_code(directory: RunDirectory, trust_code: bool = False) -> Code | None:
    """Returns a run's copy of the user's code, not yet executed, or `None` if the run has none.

    Raises:
      InputError: If the copy has been modified, or the user has not trusted it.
    """
    metadata = directory.read_metadata()
    if not metadata.config.model.file:
        return None
    if not directory.model_file.is_file():
        raise InputError(f"The run's copy of its code, {directory.model_file}, is missing.")
    code = Code(directory.path.resolve() / directory.model_file.name, stored=True)
    if code.fingerprint != metadata.model_fingerprint:
        raise InputError(
            f"The code in {directory.path} is not what the run was trained with. Restore it."
        )
    if code.fingerprint in _trusted_in_process or _get_marker_path(code.fingerprint).is_file():
        return code
    step = checkpoints.find_latest_step(directory.checkpoints)
    if not (trust_code or was_trained_by_user(directory.path, step)):
        raise InputError(
            f"The run in {directory.path} contains Python code that you have not run here before:"
            f"{format_item_list(directory.path / name for name in code.get_stored_files())}\n"
            "It would run with all of your account's permissions. Read it, and to run it pass "
            "--trust-code (in Python, trust_code=True)."
        )
    mark_trusted(code)
    return code


def mark_trusted(code: Code) -> None:
    """Allows any run with exactly this code to load from now on."""
    for fingerprint in {code.fingerprint, code.file_fingerprint}:
        marker = _get_marker_path(fingerprint)
        try:
            marker.parent.mkdir(0o700, parents=True, exist_ok=True)
            marker.touch()
        except OSError as error:
            _trusted_in_process.add(fingerprint)
            log.warning("Loading this run will need --trust-code: %s. Set WAVEJAX_STATE.", error)


def _get_marker_path(fingerprint: str) -> Path:
    return get_state_directory() / "trusted_code" / fingerprint
