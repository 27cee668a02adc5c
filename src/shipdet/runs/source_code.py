"""Discovery of the source files that a job executes, by static analysis of imports. No module is imported."""

import ast
import importlib.util
import json
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from shipdet.config import COMPONENT_PACKAGES
from shipdet.errors import wrap_read_errors
from shipdet.runs.directory import Run
from shipdet.utils.files import compute_file_digest, write_json
from shipdet.utils.serialization import validate_record

TRAINING_MODULE = "shipdet.training.job"
LIBRARY_PACKAGES = {*COMPONENT_PACKAGES, "lightning", *sys.stdlib_module_names} - {"shipdet"}
IMPORTS_FILENAME = "imports.json"


def find_source_files(targets: Iterable[str]) -> dict[str, Path]:
    """Return the files, by module name, that training and `targets` import directly or indirectly.

    Installed packages are omitted, except for shipdet and any plugin package that `targets` name.
    """
    pending_names = [TRAINING_MODULE, *targets]
    plugin_packages = {name.partition(".")[0] for name in pending_names} - LIBRARY_PACKAGES
    visited_names: set[str] = set()
    files: dict[str, Path] = {}
    while pending_names:
        name = pending_names.pop()
        if not name or name in visited_names:
            continue
        visited_names.add(name)
        parent_name = name.rpartition(".")[0]
        pending_names.append(parent_name)  # importing a module executes each package that contains it
        path = _locate_module(name)
        if path is None or not (is_user_file(path) or name.partition(".")[0] in plugin_packages):
            continue
        files[name] = path
        if name != "shipdet":  # it imports the public API only on access
            pending_names += _parse_imports(path.read_bytes(), name if path.stem == "__init__" else parent_name)
    return files


def is_user_file(path: Path) -> bool:
    """Return whether `path` is outside the standard library and the installed packages."""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return not is_installed and not path.is_relative_to(Path(ast.__file__).parent)


def select_user_modules(files: dict[str, Path]) -> dict[str, Path]:
    """Return the entries of `files`, a mapping from module name to path, that the user wrote."""
    return {name: path for name, path in files.items() if name.partition(".")[0] != "shipdet" and is_user_file(path)}


def record_imported_modules(run: Run) -> None:
    """Store the digests of the user's modules that this process has imported, if `run` has plugins.

    They include the modules that static analysis cannot find, such as those imported after a change to `sys.path`.
    """
    if not (run.directory / "code").is_dir():
        return
    files = {
        name: Path(filename)
        for name, module in sys.modules.copy().items()
        if (filename := getattr(module, "__dict__", {}).get("__file__"))
        and name.partition(".")[0] not in {*LIBRARY_PACKAGES, "__main__", "__mp_main__"}
    }
    paths = [path.resolve() for path in select_user_modules(files).values() if path.is_file()]
    digests = {str(path): compute_file_digest(path) for path in paths}
    write_json(run.directory / IMPORTS_FILENAME, digests | _read_import_digests(run))


def find_changed_imports(run: Run) -> list[str]:
    """Return the current digest of each file that has changed since `record_imported_modules` recorded it."""
    return [
        current_digest
        for filename, digest in _read_import_digests(run).items()
        if Path(filename).is_file() and (current_digest := compute_file_digest(Path(filename))) != digest
    ]


def _read_import_digests(run: Run) -> dict[str, str]:
    path = run.directory / IMPORTS_FILENAME
    with wrap_read_errors(path):
        return validate_record(dict[str, str], json.loads(path.read_bytes())) if path.exists() else {}


def _locate_module(name: str) -> Path | None:
    """Return the source file of the module `name`. Unlike `find_spec`, this does not import its parent packages."""
    package, *submodules = name.split(".")
    if not package.isidentifier() or package in sys.stdlib_module_names or package == "__main__":
        return None
    if not (spec := importlib.util.find_spec(package)):
        return None
    if not submodules:
        return Path(spec.origin) if spec.has_location and spec.origin else None
    stems = [Path(location, *submodules) for location in spec.submodule_search_locations or ()]
    return next((path for stem in stems for path in (stem / "__init__.py", Path(f"{stem}.py")) if path.is_file()), None)


@cache
def _parse_imports(source: bytes, package: str) -> tuple[str, ...]:
    """Return the absolute names that `source`, a module in `package`, imports. Some may name attributes."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # an extension module, or an error that the job will report
        return ()
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base_name = package.rsplit(".", node.level - 1)[0] if node.level else None
            names += [".".join(filter(None, [base_name, node.module, alias.name])) for alias in node.names]
    return tuple(names)
