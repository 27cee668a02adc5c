"""Dataset loaders that the `data=` config groups instantiate."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from platformdirs import user_cache_path

from shipdet.annotations.reader import open_dataset, read_dataset
from shipdet.annotations.samples import Sample, SampleCollection, contains_oriented_boxes
from shipdet.data import harbours
from shipdet.data.harbours.dataset import write_synthetic_dataset
from shipdet.data.validation.validator import validate_before_training
from shipdet.errors import InputError, MissingDataError
from shipdet.utils.files import compute_source_digest


def read_root(
    root: str | None,
    advice: str,
    class_names: Sequence[str] | None = None,
    label_format: str | None = None,
    validate: bool = True,
    class_map: Mapping[str, str] | None = None,
) -> SampleCollection:
    """Read the dataset at `root`. `advice`, which says where to obtain it, is added to the error if it is missing.

    With `validate`, the checks of `shipdet check` run too, which decode every image.
    `class_map` renames the classes that are its keys, and drops the others.
    """
    try:
        if root is None:
            raise MissingDataError("data.root is not set")
        directory = Path(str(root)).expanduser().resolve()
        if not directory.is_dir():
            raise MissingDataError(f"{directory} is not a directory")
        if not validate:
            return read_dataset(directory, class_names, label_format, class_map)
        return validate_before_training(open_dataset(directory, class_names, label_format, class_map))
    except MissingDataError as error:
        raise InputError(
            f"{error}.\nGive the data's directory as data.root=/path/to/folder. {advice}\n"
            "To try shipdet on generated harbors, use data=demo in place of data.root."
        ) from None


def read_several(
    root: str | None,
    folders: Sequence[str],
    advice: str,
    class_names: Sequence[str],
    partly_labeled: Sequence[str] = (),
    validate: bool = True,
) -> SampleCollection:
    """Combine the labeled directories `folders` under `root` into one collection, preserving predefined splits.

    The images of a directory in `partly_labeled` may contain unlabeled vessels. If some directories have oriented
    labels, the samples of those with only axis-aligned labels get `has_angles=False`.
    """
    if unknown_sources := set(partly_labeled) - set(folders):
        raise InputError(
            f"data.source.partly_labeled names {sorted(unknown_sources)}, which data.source.folders does not list"
        )
    collections = {
        name: read_root(root and f"{root}/{name}", advice, class_names, validate=validate) for name in folders
    }
    collection = _combine_collections(collections, class_names, partly_labeled)
    if not any(source.version_1_collection for source in collections.values()):
        return collection
    version_1_collections = {name: source.version_1_collection or source for name, source in collections.items()}
    return replace(collection, version_1_collection=_combine_collections(version_1_collections, class_names, ()))


def _combine_collections(
    collections: Mapping[str, SampleCollection], class_names: Sequence[str], partly_labeled: Sequence[str]
) -> SampleCollection:
    is_oriented = {name: contains_oriented_boxes(collection.samples) for name, collection in collections.items()}
    samples: list[Sample] = []
    splits: dict[str, list[Sample]] = defaultdict(list)
    for source, collection in collections.items():
        is_exhaustive = source not in partly_labeled
        has_angles = is_oriented[source] or not any(is_oriented.values())
        renamed = {
            sample: replace(
                sample,
                name=f"{source}/{sample.name}",
                source=source,
                is_exhaustive=is_exhaustive and sample.is_exhaustive,
                has_angles=has_angles,
            )
            for sample in collection.samples
        }
        samples += renamed.values()
        for split, split_samples in collection.predefined_splits.items():
            splits[split] += [renamed[sample] for sample in split_samples]
    return SampleCollection(samples, list(class_names), dict(splits))


def demo_harbours(
    overhead: bool | None,
    images: int,
    seed: int,
    max_images: int | None = None,
    validate: bool = False,
) -> SampleCollection:
    """Return a synthetic dataset, generated once and stored in the user cache directory.

    `overhead=None`, for a model that supports both box types, selects the overhead view.
    """
    overhead = overhead is not False
    seed = int(seed)  # a stored config supplies the values in the directory name
    image_count = int(min(images, max_images or images))
    version = compute_source_digest(Path(harbours.__file__).parent)[:8]
    directory = user_cache_path("shipdet") / f"{'overhead' if overhead else 'shore'}-{image_count}-seed{seed}-{version}"
    write_synthetic_dataset(directory, overhead, image_count, seed)
    return validate_before_training(open_dataset(directory)) if validate else read_dataset(directory)
