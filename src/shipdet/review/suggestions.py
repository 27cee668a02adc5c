"""Class suggestions, from the most similar vessels that a reviewer has classified."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from shipdet.geometry.boxes import Array
from shipdet.register.records import VesselRecord

EPSILON = 1e-9
MIN_EXAMPLE_COUNT = 2  # of each suggested class
MAX_EXAMPLE_COUNT = 100  # of each class
MEAN_SQUARED_DISTANCE = 2.0  # between random points of unit variance; assumed where an embedding is missing
MAX_DISTANCE_RATIO = 0.8  # between the nearest class and the next one


def suggest_classes(
    records: Sequence[VesselRecord], model_class_names: Sequence[str], get_embeddings: Callable[[], Mapping[int, Array]]
) -> dict[int, str]:
    """Return another class for each unreviewed vessel that resembles the reviewed vessels of that class, by id.

    Similarity is by appearance embedding, length and beam. `get_embeddings` returns the embeddings by vessel id, and is
    called only once there are enough examples.
    """
    records = [record for record in records if len(record.outline) == 4]
    generic_names = model_class_names if len(model_class_names) == 1 else ()  # such as `ship`
    example_indices: dict[str, list[int]] = {}
    candidate_indices = []
    for index, record in enumerate(records):
        is_reviewed = record.is_confirmed or "class" in record.corrected.split()
        if is_reviewed and record.class_name not in generic_names:
            example_indices.setdefault(record.class_name, []).append(index)
        elif not is_reviewed or record.class_name in generic_names:
            candidate_indices.append(index)
    class_names = [name for name, indices in example_indices.items() if len(indices) >= MIN_EXAMPLE_COUNT]
    if len(class_names) < 2 or not candidate_indices:
        return {}
    sizes, appearances = _compute_features(records, get_embeddings())

    def compute_class_distances(name: str) -> Array:
        indices = example_indices[name][-MAX_EXAMPLE_COUNT:]
        size_terms, appearance_terms = (
            cdist(features[candidate_indices], features[indices], "sqeuclidean") for features in (sizes, appearances)
        )
        pair_distances = np.sqrt(size_terms + np.nan_to_num(appearance_terms, nan=MEAN_SQUARED_DISTANCE))
        return np.sort(pair_distances)[:, :MIN_EXAMPLE_COUNT].mean(axis=1)

    distances = np.column_stack(list(map(compute_class_distances, class_names)))
    nearest, second_nearest = np.sort(distances)[:, :2].T
    is_distinct = nearest < MAX_DISTANCE_RATIO * second_nearest
    return {
        records[index].id: class_names[class_index]
        for index, class_index in np.column_stack([candidate_indices, distances.argmin(axis=1)])[is_distinct]
        if class_names[class_index] != records[index].class_name
    }


def _compute_features(records: Sequence[VesselRecord], embeddings: Mapping[int, Array]) -> tuple[Array, Array]:
    """Return the size features (n, 2) and the embeddings (n, d), each scaled to a total variance of 1.

    The embedding of a vessel that has none, such as an added one, is NaN. If no vessel has one, all are 0.
    """
    log_lengths, log_beams = np.log(np.array([record.box for record in records])[:, 2:4]).T
    sizes = np.column_stack([log_lengths, log_lengths - log_beams])
    sizes /= np.sqrt(2 * sizes.var(axis=0) + EPSILON)
    if not embeddings:
        return sizes, np.zeros((len(records), 1))
    known_embeddings = np.array(list(embeddings.values()))
    missing_embedding = np.full(known_embeddings.shape[1], np.nan)
    appearances = np.array([embeddings.get(record.id, missing_embedding) for record in records])
    return sizes, appearances / np.sqrt(known_embeddings.var(axis=0).sum() + EPSILON)
