"""Pre-labeling: writes detections as X-AnyLabeling files for manual correction."""

import shutil
from enum import Enum
from pathlib import Path

from shipdet.annotations.image_matching import find_label_matchings
from shipdet.errors import wrap_write_errors
from shipdet.inference.results import DetectionResult
from shipdet.io.discovery import list_files


class PrelabelLocation(Enum):
    """Where the X-AnyLabeling files are written."""

    IN_PLACE = 1
    WITH_COPIES = 2


class PrelabelWriter:
    """Writes a label file next to each image, or next to its copy in `copy_directory`. Existing labels are kept."""

    def __init__(self, source: Path, copy_directory: Path | None) -> None:
        self.copy_directory = copy_directory
        root = source if source.is_dir() else source.parent
        files = list_files(source) if source.is_dir() else _list_files_with_same_stem(source)
        # When writing in place, adding a file next to labels in another format would make the format ambiguous.
        self.label_files = {
            image: sources[0].file
            for matching in find_label_matchings(root, files)
            if matching.label_format == "anylabeling" or (matching.is_confirmed and not copy_directory)
            for image, sources in matching.sources.items()
        }

    def write(self, image_path: Path, stem: str, result: DetectionResult) -> bool:
        """Write the label file for `image_path`, or return False if it already has labels. `stem` names the copy."""
        existing_label_path = self.label_files.get(image_path)
        if self.copy_directory:
            (self.copy_directory / stem).parent.mkdir(parents=True, exist_ok=True)
            image_path = shutil.copyfile(image_path, self.copy_directory / f"{stem}{image_path.suffix}")
            image_path.with_suffix(".json").unlink(missing_ok=True)  # from an interrupted command
            if existing_label_path:
                shutil.copyfile(existing_label_path, image_path.with_suffix(".json"))
        if existing_label_path:
            return False
        return _write_exclusive(image_path.with_suffix(".json"), result.to_anylabeling(image_path.name))


def _list_files_with_same_stem(image_path: Path) -> list[Path]:
    return [path for path in image_path.parent.iterdir() if path.stem.casefold() == image_path.stem.casefold()]


def _write_exclusive(path: Path, text: str) -> bool:
    """Create `path` with `text`, or return False if it exists. An atomic rename could overwrite a concurrent save."""
    with wrap_write_errors(path):
        try:
            file = path.open("xb")
        except FileExistsError:
            return False
        try:
            with file:
                # In JSON, `backslashreplace` escapes an undecodable file name.
                file.write(text.encode(errors="backslashreplace"))
        except BaseException:
            path.unlink()
            raise
    return True
