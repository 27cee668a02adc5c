"""Read a dataset's predefined train, validation and test splits."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from shipdet.annotations.diagnostics import Diagnostics
from shipdet.annotations.image_index import split_path_components, strip_image_suffix
from shipdet.annotations.parsing import read_list
from shipdet.annotations.samples import Sample
from shipdet.io.images import IMAGE_SUFFIXES

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
UNMATCHED_LINES_WARNING = "Lines of split lists that name no labeled image"
EMPTY_SPLITS_WARNING = "Splits that hold no labeled image"

Splits = dict[str, list[Sample]]


def parse_split_name(text: str) -> str:
    """Return the split that `text` names, such as "val" for `instances_val2017`, or "" if there is none."""
    tokens = re.findall("[a-z]+", text.lower().replace("trainval", "train"))
    return next((SPLIT_NAMES[token] for token in tokens if token in SPLIT_NAMES), "")


def read_splits_from_lists(
    files: Sequence[Path], samples: list[Sample], directory_suffix: str, diagnostics: Diagnostics
) -> Splits | None:
    """Read VOC lists such as `train.txt` from a directory ending in `directory_suffix`. Return None if none exist."""
    list_files = {
        SPLIT_NAMES.get(path.stem.lower(), "trainval"): path
        for path in files
        if path.stem.lower() in (*SPLIT_NAMES, "trainval") and path.parent.as_posix().lower().endswith(directory_suffix)
    }
    if not list_files:
        return None
    samples_by_suffix = defaultdict(list)
    for sample in samples:
        for suffix in _list_path_suffixes(strip_image_suffix(sample.name)):
            samples_by_suffix[suffix].append(sample)
    splits = {}
    for name, path in list_files.items():
        members: dict[Sample, None] = {}
        for line in read_list(path):
            matches = next(
                (
                    samples_by_suffix[suffix]
                    for suffix in _list_path_suffixes(strip_image_suffix(line))
                    if suffix in samples_by_suffix
                ),
                [],
            )
            members |= dict.fromkeys(matches)
            if not matches:
                diagnostics.add_warning(UNMATCHED_LINES_WARNING, f"{path.name}: {line}")
        splits[name] = list(members)
        if not members:
            diagnostics.add_warning(EMPTY_SPLITS_WARNING, path.name)
    if (trainval_samples := splits.pop("trainval", [])) and not splits.get("train"):
        validation_samples = set(splits.get("val", []))
        splits["train"] = [sample for sample in trainval_samples if sample not in validation_samples]
    return splits


def infer_splits_from_names(samples: list[Sample], declared_splits: Mapping[Path, set[str]]) -> Splits:
    """Assign each sample to its image's `declared_splits`, or else to the split that a parent directory names."""
    splits = defaultdict(list)
    for sample in samples:
        directory_splits = [SPLIT_NAMES[part] for part in sample.name.lower().split("/")[:-1] if part in SPLIT_NAMES]
        for name in sorted(declared_splits.get(sample.image) or directory_splits[:1]):
            splits[name].append(sample)
    return dict(splits)


def resolve_split_paths(
    paths_by_split: Mapping[str, Sequence[str]],
    root: Path,
    files: Sequence[Path],
    samples: list[Sample],
    diagnostics: Diagnostics,
) -> Splits:
    """Resolve the directories and list files that `data.yaml` gives for each split. Empty splits are omitted."""
    if not paths_by_split:
        return {}
    samples_by_path = {split_path_components(sample.name): sample for sample in samples}
    target_names = {
        split_path_components(split_path)[-1:] for split_paths in paths_by_split.values() for split_path in split_paths
    }
    list_files = {
        split_path_components(str(path.relative_to(root))): path
        for path in files
        if split_path_components(path.name) in target_names
    }
    directories = {parts[:depth] for parts in samples_by_path for depth in range(1, len(parts))}

    def select_samples(split_path: str) -> list[Sample]:
        if list_file := next(
            (list_files[suffix] for suffix in _list_path_suffixes(split_path) if suffix in list_files), None
        ):
            lines = [line for line in read_list(list_file) if Path(line).suffix.lower() in IMAGE_SUFFIXES]
            matches_by_line = {
                line: [samples_by_path[suffix] for suffix in _list_path_suffixes(line) if suffix in samples_by_path][:1]
                for line in lines
            }
            for line in (line for line, matches in matches_by_line.items() if not matches):
                diagnostics.add_warning(UNMATCHED_LINES_WARNING, f"{list_file.name}: {line}")
            return [sample for matches in matches_by_line.values() for sample in matches]
        if directory := next((suffix for suffix in _list_path_suffixes(split_path) if suffix in directories), None):
            return [sample for parts, sample in samples_by_path.items() if parts[: len(directory)] == directory]
        return []

    splits = {
        name: dict.fromkeys(sample for split_path in split_paths for sample in select_samples(split_path))
        for name, split_paths in paths_by_split.items()
    }
    for name in (name for name, members in splits.items() if not members):
        diagnostics.add_warning(EMPTY_SPLITS_WARNING, f"{name}: {', '.join(paths_by_split[name])}")
    return {name: list(members) for name, members in splits.items() if members}


def _list_path_suffixes(path: str) -> list[tuple[str, ...]]:
    """Return every suffix of the path's components, longest first. The prefix often refers to another machine."""
    parts = split_path_components(path)
    return [parts[start:] for start in range(len(parts))]
