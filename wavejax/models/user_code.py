"""A user's `model.file`: its model, its pools, and a fingerprint of all of its code."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flax import linen as nn

from wavejax import pooling
from wavejax.errors import InputError, check_choice
from wavejax.models.importer import IMPORTS, Importer
from wavejax.pooling.registry import split_combination

_loaded_code: dict[Path, Code] = {}


class Code(Importer):
    """A user's file with the local modules that it imports. The constructor executes nothing."""

    @property
    def fingerprint(self) -> str:
        """A hash of all the code, which does not depend on the location of the files."""
        digest = hashlib.sha256(self.source)
        for key, source in sorted(self.imports.items()):
            digest.update(f"\0{key!a}\0{hashlib.sha256(source).hexdigest()}".encode())
        return digest.hexdigest()[:32]

    @property
    def file_fingerprint(self) -> str:
        """A hash of the file without its imports."""
        return hashlib.sha256(self.source).hexdigest()[:32]

    @functools.cached_property
    def model_class(self) -> type[nn.Module] | None:
        """The file's `Model` as a Linen class, or `None` if it defines none."""
        model_class = self.namespace.get("Model")
        if model_class is None:
            return None
        bases = getattr(model_class, "__mro__", ())
        if (nnx := sys.modules.get("flax.nnx")) and nnx.Module in bases:
            from wavejax.models.nnx_adapter import create_adapter_class  # It imports NNX.

            return create_adapter_class(model_class)
        if nn.Module not in bases:
            raise InputError(f"Model in {self.file} must be a Flax Linen or NNX module class.")
        if "train" not in inspect.signature(model_class.__call__).parameters:
            raise InputError(f"Model in {self.file} must be callable as model(images, train=...).")
        if "classes" not in model_class.__dataclass_fields__:
            raise InputError(f"The class Model in {self.file} needs a field `classes: int`.")
        return model_class

    @property
    def pools(self) -> dict[str, Any]:
        """The candidates for a pool: the file's public functions, modules and module classes."""
        return {
            name: value
            for name, value in self.namespace.items()
            if callable(value) and name != "Model" and not name.startswith("_")
        }

    def get_stored_files(self) -> dict[str, bytes]:
        """Returns the files that a run stores, by their paths in its directory."""
        imports = {f"{IMPORTS}/{key}": source for key, source in self.imports.items()}
        return {"model.py": self.source, **imports}

    def is_unmodified(self) -> bool:
        """Returns whether the files still have the content that was read."""
        sources = {self.file: self.source} | {self.paths[k]: s for k, s in self.imports.items()}
        return all(path.is_file() and path.read_bytes() == s for path, s in sources.items())

    def check_pool_names(self, method: Any) -> None:
        """Raises `InputError` if `model.pool` names a built-in pool that the file also defines."""
        for name in map(str, split_combination(method)):
            if name in pooling.METHODS and self.is_local(self.pools.get(name)):
                raise InputError(
                    f"{name!r} is a built-in pool, and {self.file} also defines it. Rename yours."
                )


def load_user_code(settings: Mapping[str, Any]) -> Code | None:
    """Returns the code of any `model.file`. It is executed again only if it has been modified."""
    if not settings.get("file"):
        return None
    file = Path(settings["file"]).expanduser().resolve()
    if not file.is_file():
        raise InputError(f"model.file: there is no file {file}.")
    code = _loaded_code.get(file)
    return code if code and code.is_unmodified() else register_code(Code(file, stored=False))


def register_code(code: Code) -> Code:
    """Executes `code`, and makes it the result of `load_user_code` for its file."""
    loaded = _loaded_code.get(code.file)
    if not (loaded and loaded.fingerprint == code.fingerprint and loaded.is_unmodified()):
        _ = code.model_class  # Executes and validates the file.
        _loaded_code[code.file] = code
    return _loaded_code[code.file]


def compute_code_fingerprint(settings: Mapping[str, Any]) -> str | None:
    """Returns a hash of `model.file` and of its local imports, if that is set."""
    code = load_user_code(settings)
    return code.fingerprint if code else None


def is_built_in(settings: Mapping[str, Any]) -> bool:
    """Returns whether `model.name` selects the model, rather than a class in `model.file`."""
    code = load_user_code(settings)
    return not (code and code.model_class)


def format_model_name(settings: Mapping[str, Any]) -> str:
    """Returns the model's name for messages."""
    return str(settings["name"]) if is_built_in(settings) else Path(settings["file"]).name


def resolve_pool(method: str, code: Code | None) -> Any:
    """Returns `model.pool` as `nn.Pool` takes it, with the user's pools in place of their names.

    For a user's own model, unknown names are left as they are, since it may interpret them.
    """
    pools = code.pools if code else {}
    user_pools = {name: pool for name, pool in pools.items() if name not in pooling.METHODS}
    names: list[Any] = list(split_combination(method))
    has_user_pool = bool(user_pools.keys() & names)
    if has_user_pool or not (code and code.model_class):
        local_names = [name for name, pool in user_pools.items() if code and code.is_local(pool)]
        for name in names:
            if name not in user_pools:
                check_choice("pool", name, [*pooling.METHODS, *local_names])
    if not has_user_pool:
        return method
    parts = [user_pools.get(name, name) for name in names]
    try:
        parts = [part() if isinstance(part, type) else part for part in parts]
    except TypeError as error:
        raise InputError(
            f"The pool {method} needs arguments ({error}). Give them defaults, or name an instance."
        ) from error
    return parts[0] if len(parts) == 1 else tuple(parts)
