"""Digests that identify a job and a version of the code."""

import subprocess
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from shipdet.config import PACKAGE_DIRECTORY
from shipdet.runs.migrations import downgrade_config
from shipdet.utils.files import compute_file_digest, compute_json_digest

# Config keys that do not affect the result.
UNHASHED_KEYS = ("name", "logger", "loader", "launch", "reuse_old_code")
LIBRARIES = ("shipdet", "torch", "lightning", "albumentations", "opencv-python", "numpy")


def select_hashed_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Return the part of `config` that identifies a job. It omits the dataset's path, so that the dataset may move."""
    settings = {key: value for key, value in config.items() if key not in UNHASHED_KEYS and value is not None}
    settings["data"] = {key: value for key, value in config["data"].items() if key not in ("root", "source")}
    return settings


def compute_job_digest(config: dict[str, Any], data_fingerprint: str) -> str:
    """Hash the resolved `config` and the dataset's content."""
    return compute_json_digest([downgrade_config(select_hashed_settings(config)), data_fingerprint])


def compute_code_digest(source_files: Mapping[str, Path]) -> str:
    """Hash `source_files`, a mapping from module name to path."""
    return compute_json_digest({name: compute_file_digest(path) for name, path in source_files.items()})


def get_library_versions() -> dict[str, str]:
    """Return the versions of `LIBRARIES`, and the commit when running from a Git checkout."""
    library_versions = {name: metadata.version(name) for name in LIBRARIES}
    repository_root = PACKAGE_DIRECTORY.parents[1]
    if (repository_root / ".git").exists():
        command = ["git", "-C", str(repository_root), "describe", "--always", "--dirty"]
        library_versions["commit"] = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return library_versions
