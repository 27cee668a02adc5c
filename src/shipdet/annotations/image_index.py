"""Look up images by a label file's location, or by a path recorded on another machine."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from os.path import splitext
from pathlib import Path

from shipdet.io.images import IMAGE_SUFFIXES

# Directories that separate images from labels. With these removed, an image and its label file have the same key.
IMAGE_AND_LABEL_DIRECTORIES = {"images", "jpegimages", "allimages", "imgs", "img"}
IMAGE_AND_LABEL_DIRECTORIES |= {"labels", "labeltxt", "annotations", "xml", "xmls", "json", "jsons"}
MAX_PATH_COMPONENTS = 64  # only this many trailing components of a path are compared

PathComponents = tuple[str, ...]
PathMatchScore = tuple[int, ...]  # match quality of a recorded path and an image; higher is better


def split_path_components(path: str) -> PathComponents:
    """Split `path` into case-folded NFC components, with the same result on Windows, macOS and Linux."""
    parts = re.split(r"[\\/]", unicodedata.normalize("NFC", path).casefold())
    return tuple(part for part in parts[-MAX_PATH_COMPONENTS:] if part not in ("", "."))


def strip_image_suffix(path: str) -> str:
    stem, suffix = splitext(path)  # noqa: PTH122, since the path may be from another operating system
    return stem if suffix.lower() in IMAGE_SUFFIXES else path


class ImageIndex:
    """The images under `root`, indexed by path key and by stem."""

    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self.root = root
        self.places = {image: self.get_path_components(image) for image in images}
        self.images_by_key: dict[PathComponents, list[Path]] = defaultdict(list)
        self.images_by_stem: dict[str, list[Path]] = defaultdict(list)
        for image, key in self.places.items():
            self.images_by_key[key].append(image)
            self.images_by_stem[_sanitize_stem(key[-1])].append(image)

    def get_path_components(self, path: Path) -> PathComponents:
        """Return the path key: the directories below `root`, except image and label directories, then the stem."""
        return _build_path_key("/".join([*path.parts[len(self.root.parts) : -1], path.stem]))

    def find_by_path_key(self, label_file: Path) -> list[Path]:
        """Return the images that have the same path key as `label_file`."""
        return self.images_by_key.get(self.get_path_components(label_file), [])

    def find_images(self, recorded_path: str, label_file: Path, split: str = "") -> tuple[list[Path], PathMatchScore]:
        """Return the images that best match `recorded_path`, a path in `label_file`, and their score.

        Scores compare the common path suffix first, then the file name, then the directories in common with
        `label_file`, then membership in `split`.
        """
        key, name = (
            _build_path_key(strip_image_suffix(recorded_path.strip())),
            split_path_components(recorded_path.strip())[-1:],
        )
        if not key:
            return [], ()
        label_directory = self.get_path_components(label_file)[:-1]

        def compute_score(image: Path) -> PathMatchScore:
            image_key = self.places[image]
            is_name_match = split_path_components(image.name) == name
            in_split = bool(split) and any(directory.startswith(split) for directory in image_key[:-1])
            return (
                count_common_prefix(image_key[::-1], key[::-1]),
                is_name_match,
                count_common_prefix(image_key[:-1], label_directory),
                in_split,
                image_key == label_directory + key,
            )

        scores = {image: compute_score(image) for image in self.images_by_key.get(label_directory + key, [])}
        if not any(is_name_match for _, is_name_match, *_ in scores.values()):
            scores = {image: compute_score(image) for image in self.images_by_stem.get(_sanitize_stem(key[-1]), [])}
        best_score = max(scores.values(), default=())
        return [image for image, score in scores.items() if score == best_score], best_score


def _build_path_key(path: str) -> PathComponents:
    parts = split_path_components(path)
    return (*(part for part in parts[:-1] if part not in IMAGE_AND_LABEL_DIRECTORIES), *parts[-1:])


def count_common_prefix(*paths: Sequence[str]) -> int:
    """Return the number of leading components that all `paths` have in common."""
    is_equal = (len(set(parts)) == 1 for parts in zip(*paths, strict=False))
    return len(list(takewhile(bool, is_equal)))


def _sanitize_stem(stem: str) -> str:
    """Sanitize `stem` as Label Studio does on upload: `image (1)` becomes `image_1`."""
    return re.sub(r"[^\w.-]", "", stem.replace(" ", "_"))
