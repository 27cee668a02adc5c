"""File discovery and unique output names."""

import os
from collections import Counter
from pathlib import Path, PurePosixPath

from shipdet.errors import InputError

VIDEO_SUFFIXES = {".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".ts", ".mts"}
# Image and video formats that are not read. Such a file makes a result incomplete.
UNSUPPORTED_MEDIA_SUFFIXES = {
    *(".heic", ".heif", ".hif", ".gif", ".jp2", ".j2k", ".jxl", ".exr", ".pgm", ".ppm", ".psd", ".ntf"),
    *(".dng", ".raw", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".raf", ".rw2"),
    *(".mpg", ".mpeg", ".m2ts", ".wmv", ".asf", ".flv", ".3gp", ".mxf", ".ogv", ".dav", ".h264", ".h265"),
}
# VOC segmentation masks have the same stems as their images.
EXCLUDED_DIRECTORIES = {"__macosx", "segmentationclass", "segmentationobject"}
EXCLUDED_DIRECTORIES |= {"lost+found", "system volume information", "$recycle.bin"}  # at the root of a drive


def list_files(root: Path) -> list[Path]:
    """Return the non-hidden files under `root`, sorted. Symbolic links are followed unless they form a cycle.

    Raises `InputError` if a directory cannot be listed, since the result would be incomplete.
    """
    files: list[Path] = []

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"Cannot list the directory {error.filename}: {error.strerror}") from error

    for directory, subdirectories, file_names in os.walk(root, onerror=raise_input_error, followlinks=True):
        directory_path = Path(directory)
        ancestors = {parent.resolve() for parent in (directory_path, *directory_path.parents)}
        subdirectories[:] = [
            name
            for name in subdirectories
            if name[0] != "."
            and name.lower() not in EXCLUDED_DIRECTORIES
            and (directory_path / name).resolve() not in ancestors
        ]
        files += [directory_path / name for name in file_names if name[0] != "."]
    return sorted(files, key=str)


def make_output_stems(names: list[str]) -> dict[str, str]:
    """Map each relative path in `names` to an output stem that is unique, ignoring case.

    The first unique candidate is used: the file stem, the path without its suffix, the full path, or the path with a
    counter appended.
    """
    paths = {name: PurePosixPath(name) for name in names}
    candidates_by_name = {name: (path.stem, str(path.with_suffix(""))) for name, path in paths.items()}
    counts = Counter(
        (level, candidate.casefold())
        for candidates in candidates_by_name.values()
        for level, candidate in enumerate(candidates)
    )
    stems: dict[str, str] = {}
    used_stems: set[str] = set()
    for name, candidates in candidates_by_name.items():
        stem = base_stem = next(
            (candidate for level, candidate in enumerate(candidates) if counts[level, candidate.casefold()] == 1), name
        )
        counter = 1
        while stem.casefold() in used_stems:
            counter += 1
            stem = f"{base_stem}-{counter}"
        used_stems.add(stem.casefold())
        stems[name] = stem
    return stems
