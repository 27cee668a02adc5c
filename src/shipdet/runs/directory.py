"""The run directory, which stores all files of one job. docs/runs.md describes its format."""

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, Self, TypedDict

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ConfigDict, with_config
from yaml import YAMLError

from shipdet import pretrained
from shipdet.config import set_trusted
from shipdet.errors import InputError, check_file_size, wrap_read_errors, wrap_write_errors
from shipdet.runs.migrations import upgrade_config
from shipdet.utils.files import write_atomically, write_json, write_text
from shipdet.utils.serialization import read_record, validate_record
from shipdet.utils.trust import is_trusted_config

FORMAT_VERSION = 2  # version 1 has no ignored regions: difficult objects are labels, and crowds are background
MAX_CONFIG_BYTES = 2**20
INTERPOLATION_PATTERN = re.compile(r"(?<!\\)(\\\\)*\$\{")  # "${" after an even number of backslashes


@with_config(ConfigDict(extra="allow"))
class JobMetadata(TypedDict):
    """The content of `job.json`."""

    format_version: int
    id: str
    job: str  # the digest of the config and the dataset
    data: str  # the dataset's fingerprint
    code: NotRequired[str]  # the digest of the source code
    overrides: list[str]
    class_names: list[str]
    split: str  # the method that divided the dataset
    start_images: NotRequired[list[str]]  # the digests and perceptual hashes of the `start=` model's training images
    image_hashes: NotRequired[list[str]]  # the perceptual hashes of the train and val images


@dataclass(frozen=True)
class Run:
    """A run directory. `job`, `config` and `splits` never change, so each is parsed once."""

    directory: Path

    @classmethod
    def create(
        cls,
        directory: Path,
        config: dict[str, Any],
        job: dict[str, Any],
        splits: dict[str, Any],
        copied_files: Mapping[str, Path] | None = None,
    ) -> Self:
        """Create the run directory atomically. `copied_files` maps paths inside it to the files to copy there."""
        with wrap_write_errors(directory), write_atomically(directory) as temporary_directory:
            write_text(temporary_directory / "config.yaml", OmegaConf.to_yaml(config))
            write_json(temporary_directory / "job.json", {"format_version": FORMAT_VERSION, **job})
            write_json(temporary_directory / "splits.json", splits)
            for name, source_path in (copied_files or {}).items():
                (temporary_directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source_path, temporary_directory / name)
        return cls(directory)

    @classmethod
    def find_finished(cls, directory: Path) -> Self:
        """Return the finished run at `directory`, or the only finished run directly inside it."""
        if (directory / "job.json").is_file():
            if not cls(directory).finished:
                raise InputError(f"{directory} has not finished.", hint="Repeat its training command to resume it.")
            return cls(directory)
        runs = cls.list_finished(directory)
        if not runs:
            raise InputError(f"{directory} is not a run directory, and holds no finished run")
        if len(runs) > 1:
            run_list = "".join(f"\n  {run.directory}" for run in runs)
            raise InputError(f"{directory} holds several runs.", hint=f"Choose one:{run_list}")
        return runs[0]

    @classmethod
    def list_finished(cls, sweep_directory: Path) -> list[Self]:
        """Return the finished runs directly inside `sweep_directory`, sorted by name."""
        return [cls(path.parent) for path in sorted(sweep_directory.glob("*/result.json"))]

    def _read_json[Record](self, name: str, record_type: type[Record]) -> Record:
        with wrap_read_errors(self.directory / name):
            return validate_record(record_type, json.loads((self.directory / name).read_bytes()))

    @cached_property
    def job(self) -> JobMetadata:
        """The job's metadata: the digests of its config, data and code, its overrides and its class names."""
        return read_record(self.directory / "job.json", JobMetadata, FORMAT_VERSION)

    @cached_property
    def _stored_config(self) -> dict[str, Any]:
        path = self.directory / "config.yaml"
        with wrap_read_errors(path, YAMLError, OmegaConfBaseException):
            check_file_size(path, MAX_CONFIG_BYTES)
            config = validate_record(dict[str, Any], OmegaConf.to_container(OmegaConf.load(path)))
            _check_resolved(config)
            return upgrade_config(config)

    @property
    def config(self) -> DictConfig:
        """A copy of the resolved config. Unless the user's own command wrote it, it instantiates only components."""
        config = DictConfig(self._stored_config)
        set_trusted(config, is_trusted_config(self._stored_config))
        return config

    @cached_property
    def splits(self) -> dict[str, dict[str, str]]:
        """For train, val and test: a mapping from image name to file digest."""
        return self._read_json("splits.json", dict[str, dict[str, str]])

    @property
    def result(self) -> dict[str, Any]:
        """The finished job's metrics."""
        return self._read_json("result.json", dict[str, Any])

    def write_result(self, result: dict[str, Any]) -> None:
        """Write `result.json`, which marks the run as finished."""
        with wrap_write_errors(self.directory / "result.json"):
            write_json(self.directory / "result.json", result)

    @property
    def finished(self) -> bool:
        return (self.directory / "result.json").is_file()

    @property
    def checkpoint(self) -> Path:
        """The path of the latest full training state."""
        return self.directory / "last.ckpt"

    @property
    def weights(self) -> Path:
        """The path of the weights with the best validation metric."""
        return self.directory / "best.pt"

    @property
    def error(self) -> Path:
        """The path of the cause of the last attempt's failure."""
        return self.directory / "error.txt"

    @property
    def output(self) -> Path:
        """The path of the job's stdout and stderr when jobs run concurrently."""
        return self.directory / "output.txt"


def _check_resolved(node: Any) -> None:
    """Raise ValueError if a value is an interpolation, which could call a resolver such as `oc.env` when accessed."""
    if isinstance(node, str) and INTERPOLATION_PATTERN.search(node):
        raise ValueError(f"a stored config must be resolved, but it contains the interpolation {node!r}")
    if isinstance(node, dict | list | tuple):
        for child in node.values() if isinstance(node, dict) else node:
            _check_resolved(child)


def resolve_start_weights(start: str) -> Path:
    """Resolve `start=` (a pretrained model's name, a run directory or a file) to a weights file."""
    path = pretrained.resolve_model_path(str(start), ".safetensors")
    if path.is_dir():
        return Run.find_finished(path).weights.resolve()
    if path.is_file() and path.suffix in (".safetensors", ".pt"):
        return path.resolve()
    raise InputError(
        f"start={start} is not a pretrained model ({', '.join(pretrained.MODEL_NAMES)}), a run or a .safetensors file"
    )
