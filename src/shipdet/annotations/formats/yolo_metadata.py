"""Dataset metadata files: YOLO's `data.yaml` and class lists."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from shipdet.annotations.diagnostics import Diagnostics
from shipdet.annotations.parsing import read_list, read_text
from shipdet.annotations.samples import SPLITS
from shipdet.errors import InputError, wrap_read_errors

MAX_YAML_BYTES = 2**20
CLASS_ORDER_FILE = "class-order.txt"  # for formats that store class names per object but have no class list
WHITESPACE_TRANSLATION = str.maketrans({"\t": "  ", "\N{NO-BREAK SPACE}": " "})  # YAML allows only spaces here
DARKNET_SUFFIXES = (".names", ".labels")


@dataclass(frozen=True)
class YoloMetadata:
    class_names: list[str] = field(default_factory=list)
    splits: dict[str, list[str]] = field(default_factory=dict)  # image directories or list files, by split name
    keypoint_value_count: int = 0  # values after the box on each line of a pose dataset


def read_yolo_metadata(root: Path, files: Sequence[Path], diagnostics: Diagnostics) -> YoloMetadata:
    """Read a YOLO dataset's class names and splits from a YAML file, `classes.txt` or a Darknet class list."""
    yaml_paths = [path for path in files if path.suffix.lower() in (".yaml", ".yml")]
    if metadata := _read_yaml_files([path for path in yaml_paths if path.parent == root]):
        return metadata
    class_list_paths = [path for path in files if path.name.lower() == "classes.txt"]
    if not class_list_paths and (
        metadata := _read_yaml_files([path for path in yaml_paths if path.stem.lower() == "data"])
    ):
        return metadata  # archives often extract into a subdirectory
    class_list_paths = class_list_paths or [path for path in files if path.suffix.lower() in DARKNET_SUFFIXES]
    names = read_list(class_list_paths[0]) if class_list_paths else []
    for path in class_list_paths[1:]:
        if read_list(path) != names:
            diagnostics.add_warning(
                f"Class lists that differ from {class_list_paths[0].relative_to(root)}, not used",
                path.relative_to(root),
            )
    return YoloMetadata(names)


def read_class_order(root: Path) -> list[str]:
    """Return the class names in `root / CLASS_ORDER_FILE`, or an empty list if that file does not exist."""
    return read_list(root / CLASS_ORDER_FILE) if (root / CLASS_ORDER_FILE).is_file() else []


def _read_yaml_files(paths: list[Path]) -> YoloMetadata | None:
    metadata_by_path = {}
    for path in paths:
        with wrap_read_errors(path, yaml.YAMLError):
            # BaseLoader loads every scalar as a string, which preserves class names such as `no` and `007`.
            content = yaml.load(read_text(path, MAX_YAML_BYTES).translate(WHITESPACE_TRANSLATION), yaml.BaseLoader)
            fields = {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}
            if "names" in fields:
                metadata_by_path[path] = _parse_metadata(fields)
    candidates = {
        path: metadata for path, metadata in metadata_by_path.items() if path.name.lower() == "data.yaml"
    } or metadata_by_path
    if len(candidates) > 1:
        first, second, *_ = candidates
        raise InputError(f"{first} and {second} both name classes. Put the right one at the top, as data.yaml.")
    return next(iter(candidates.values()), None)


def _parse_metadata(content: dict) -> YoloMetadata:
    names = content["names"]
    if isinstance(names, dict):
        names_by_index = {int(index): name for index, name in names.items()}
        if sorted(names_by_index) != list(range(len(names))):
            raise ValueError("the classes in `names` must be numbered 0, 1, 2 and so on, with no gaps")
        names = [names_by_index[index] for index in range(len(names))]
    split_values = {split: content[split] for split in SPLITS if content.get(split) not in (None, "", "null", "~")}
    splits = {split: paths if isinstance(paths, list) else [paths] for split, paths in split_values.items()}
    for key, values in {"names": names, **splits}.items():
        if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
            raise ValueError(f"`{key}` must be a list of plain values")
    return YoloMetadata(
        [name.strip() for name in names],
        {key: [*map(str.strip, paths)] for key, paths in splits.items()},
        _count_keypoint_values(content.get("kpt_shape")),
    )


def _count_keypoint_values(shape: object) -> int:
    if shape in (None, "", "null", "~"):
        return 0
    if not isinstance(shape, list) or len(shape) != 2 or not str(shape[0]).isdecimal() or shape[1] not in ("2", "3"):
        raise ValueError("`kpt_shape` must be [keypoint count, 2 or 3]")
    return int(shape[0]) * int(shape[1])


def format_yolo_metadata(class_names: Sequence[str], splits: dict[str, str]) -> str:
    """Return the text of a `data.yaml`. `splits` maps each split name to its path."""
    return yaml.safe_dump(splits | {"names": dict(enumerate(class_names))}, allow_unicode=True, sort_keys=False)
