"""Executes a user's file, and records the source of every local module that it imports.

Those modules get private names, so two runs can be open at once with different versions of one
`helpers.py`, and neither sees the program's own `helpers`. Only the user's modules get the
`__import__` that maps the names, and it also serves the imports that a function makes later.
"""

import ast
import builtins
import functools
import importlib.abc
import importlib.util
import itertools
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from wavejax.errors import locate_error

IMPORTS = "model_imports"
"""The directory, beside a run's `model.py`, with the copies of the modules that it imports."""

# These are never copied, even where they are used from a checkout.
_LIBRARIES = {"wavejax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "ml_collections"}
_package_indices = itertools.count()


class Importer(importlib.abc.Loader):
    """The finder and loader of one file's local modules.

    Attributes:
      imports: The source of each local module, by its relative path, such as `layers/blocks.py`.
      paths: Where each of those was read.
      not_stored: The local modules that a stored file imported from outside its run directory.
    """

    def __init__(self, file: Path, stored: bool) -> None:
        """Reads the file. A `stored` one is a run's copy, whose imports are all in `IMPORTS`."""
        self.file, self.source = file, file.read_bytes()
        copies = sorted((file.parent / IMPORTS).rglob("*.py")) if stored else []
        self.paths = {p.relative_to(file.parent / IMPORTS).as_posix(): p for p in copies}
        self.imports = {key: path.read_bytes() for key, path in self.paths.items()}
        self.not_stored: set[str] = set()
        self._stored, self._is_searching = stored, not stored
        self._package = f"wavejax_user_{next(_package_indices)}"
        self._search_path = list(sys.path)

    @functools.cached_property
    def namespace(self) -> dict[str, Any]:
        """The file's global names. The first access executes it, and reads all of its imports."""
        module = sys.modules[self._package] = ModuleType(self._package)
        module.__package__, module.__path__ = self._package, []
        sys.meta_path.insert(0, self)
        try:
            self._execute_source(module, self.source, self.file)
            if self._is_searching:
                self._read_remaining_imports()
        except Exception as error:
            raise locate_error(error, self.file, *self.paths.values()) from error
        finally:
            self._is_searching = False
            self._remove_run_directory_from_path()
        return vars(module)

    def is_local(self, value: Any) -> bool:
        """Returns whether this code defined a function, a class or an instance's class."""
        return str(getattr(value, "__module__", "")).partition(".")[0] == self._package

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Python's import protocol: describes one of the private modules."""
        package, _, local = name.partition(".")
        if package != self._package or (key := self._find_module_key(local)) is None:
            return None
        is_package = not key or key.endswith("/__init__.py")
        return ModuleSpec(name, self, loader_state=key, is_package=is_package)

    def exec_module(self, module: Any) -> None:
        """Python's import protocol: executes a private module."""
        if key := module.__spec__.loader_state:
            self._execute_source(module, self.imports[key], self.paths[key])

    def _execute_source(self, module: ModuleType, source: bytes, path: Path) -> None:
        module_builtins = vars(builtins) | {"__import__": self._import_module}
        vars(module).update(__file__=str(path), __builtins__=module_builtins)
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))

    def _import_module(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        """Implements the `import` statements of the user's code."""
        root = name.partition(".")[0]
        if not level and self._find_module_key(root) is not None:
            module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
            return module if fromlist else sys.modules[f"{self._package}.{root}"]
        self._remove_run_directory_from_path()
        if self._stored and not level and _find_directory_on_path(root):
            self.not_stored.add(root)
        return builtins.__import__(name, globals, locals, fromlist, level)

    def _remove_run_directory_from_path(self) -> None:
        """Code that adds its own directory to `sys.path` must not import a run's other files."""
        if self._stored:
            sys.path[:] = [
                entry
                for entry in sys.path
                if entry in self._search_path
                or not Path(entry).resolve().is_relative_to(self.file.parent)
            ]

    def _find_module_key(self, name: str) -> str | None:
        """Returns a local module's key in `imports`, or "" for a namespace package."""
        stem = name.replace(".", "/")
        directory = self._find_directory(name.partition(".")[0]) if self._is_searching else None
        for key in (f"{stem}/__init__.py", f"{stem}.py"):
            if key not in self.imports and directory and (directory / key).is_file():
                self.paths[key], self.imports[key] = directory / key, (directory / key).read_bytes()
            if key in self.imports:
                return key
        has_modules = any(key.startswith(f"{stem}/") for key in self.imports)
        return "" if has_modules or (directory and (directory / stem).is_dir()) else None

    def _find_directory(self, root: str) -> Path | None:
        """Returns the directory that contains the module `root`, if that module is local."""
        if _is_library(root):
            return None
        adjacent = (self.file.parent / IMPORTS, self.file.parent)
        for directory in adjacent:
            if (directory / f"{root}.py").is_file() or (directory / root / "__init__.py").is_file():
                return directory
        if root in sys.modules or importlib.util.find_spec(root):
            return _find_directory_on_path(root)
        return next((directory for directory in adjacent if (directory / root).is_dir()), None)

    def _read_remaining_imports(self) -> None:
        pending = {"": self.source}
        visited: set[str] = set()
        while pending:
            for key, source in pending.items():
                for name in self._iterate_imported_names(ast.parse(source), key.split("/")[:-1]):
                    for prefix in itertools.accumulate(name.split("."), "{}.{}".format):
                        self._find_module_key(prefix)
            visited |= pending.keys()
            pending = {key: source for key, source in self.imports.items() if key not in visited}

    def _iterate_imported_names(self, tree: ast.AST, package: list[str]) -> Iterator[str]:
        """Yields the absolute name of everything that a module's `import` statements mention."""
        for node in ast.walk(tree):
            match node:
                case ast.Import(names):
                    yield from (alias.name for alias in names)
                case ast.ImportFrom(module, names, level):
                    parents = package[: len(package) - level + 1] if level else []
                    for alias in names:
                        yield ".".join(filter(None, [*parents, module, alias.name]))
                case ast.Call(
                    ast.Name("import_module") | ast.Attribute(_, "import_module"),
                    [ast.Constant(str(name)), *_],
                ) if self._find_directory(name.partition(".")[0]):
                    raise ImportError(
                        f"a run can store {name} only if an import statement names it"
                    )


def _is_library(root: str) -> bool:
    return not root.isidentifier() or root in sys.stdlib_module_names or root in _LIBRARIES


def _find_directory_on_path(root: str) -> Path | None:
    """Returns where Python finds a module, unless it is installed or has compiled parts."""
    if _is_library(root):
        return None
    loaded = sys.modules.get(root)
    spec = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(root)
    locations = [*(spec.submodule_search_locations or ()), spec.origin] if spec else []
    if not locations or not locations[0]:
        return None
    location = Path(locations[0])
    if {"site-packages", "dist-packages"} & set(location.parts) or any(
        location.parent.glob("*.dist-info")
    ):
        return None
    files = location.rglob("*") if location.is_dir() else [location]
    is_compiled = any(file.name.endswith(tuple(EXTENSION_SUFFIXES)) for file in files)
    return location.parent if location.exists() and not is_compiled else None
