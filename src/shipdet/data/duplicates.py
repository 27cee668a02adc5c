"""Near-duplicate image detection by thumbnail correlation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shipdet.annotations.samples import Sample, cache_per_sample
from shipdet.geometry.boxes import Array, Size, to_xyxy
from shipdet.io.images import read_grayscale_image

# Thumbnail correlation thresholds. All frames of a fixed camera are similar, so the largest vessel is compared too.
SAME_SCENE_THRESHOLD = 0.97
SIMILAR_SCENE_THRESHOLD = 0.7
SAME_VESSEL_THRESHOLD = 0.8
BLOCK_ROW_COUNT = 512  # rows of the similarity matrix in memory at a time
MAX_EXHAUSTIVE_COUNT = 8192  # a larger set is compared within buckets of at most `MAX_BUCKET_SIZE` similar images
MAX_BUCKET_SIZE = 512
TREE_COUNT = 12  # random projection trees; each increases the probability that a similar pair is in one bucket
INVARIANT_TREE_COUNT = 4  # further trees, for mirrored and rotated copies
HASH_SIDE = 16  # a perceptual hash has the signs of this many of the thumbnail's lowest frequencies, on each axis
HASH_LENGTH = HASH_SIDE**2 // 4  # hexadecimal digits
MAX_HASH_DISTANCE = 16  # bits; recompressing and resizing change up to about 10, and unrelated images differ in 128


def compute_signature(grayscale: Array, size: Size) -> Array:
    """Return a high-pass filtered thumbnail as a unit vector. The filter removes the shading of sky and water."""
    thumbnail = cv2.resize(grayscale, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    high_pass = (thumbnail - cv2.GaussianBlur(thumbnail, (0, 0), 3)).ravel()
    return high_pass / max(float(np.linalg.norm(high_pass)), 1.0)


@cache_per_sample
def compute_sample_signatures(sample: Sample) -> tuple[Array, Array]:
    """Return the signatures of the full image and of its largest box."""
    is_large = max(sample.size) >= 1600
    grayscale = read_grayscale_image(sample.image, 4 if is_large else 1)
    vessel_crop = grayscale
    if len(sample.boxes):
        areas = sample.boxes[:, 2:4].prod(axis=1)
        xyxy: Array = to_xyxy(sample.boxes)[areas.argmax()].clip(0)
        scaled_xyxy = xyxy * grayscale.shape[1] / sample.size[0]
        left, top, right, bottom = np.rint(scaled_xyxy).astype(int)
        vessel_crop = grayscale[top:bottom, left:right]
    if not vessel_crop.size:
        vessel_crop = grayscale
    return compute_signature(grayscale, (24, 24)), compute_signature(vessel_crop, (16, 8))


def compute_perceptual_hashes(samples: Sequence[Sample]) -> list[str]:
    """Return a hexadecimal hash of each sample's image, in which few bits change if it is recompressed or resized."""

    def compute_hash(sample: Sample) -> str:
        signature, _ = compute_sample_signatures(sample)
        coefficients = dctn(signature.reshape(math.isqrt(signature.size), -1))
        return np.packbits(coefficients[:HASH_SIDE, :HASH_SIDE] > 0).tobytes().hex()

    with ThreadPoolExecutor() as pool:
        return list(pool.map(compute_hash, samples))


def find_hash_matches(samples: Sequence[Sample], hashes: Sequence[str]) -> set[Sample]:
    """Return the `samples` whose perceptual hash is within `MAX_HASH_DISTANCE` bits of one of `hashes`."""
    if not samples or not hashes:
        return set()
    sample_bits, reference_bits = (
        np.frombuffer(bytes.fromhex("".join(values)), np.uint8).reshape(len(values), -1)
        for values in (compute_perceptual_hashes(samples), hashes)
    )
    matches = cv2.BFMatcher(cv2.NORM_HAMMING).match(sample_bits, reference_bits)
    return {samples[match.queryIdx] for match in matches if match.distance <= MAX_HASH_DISTANCE}


def group_near_duplicates(samples: list[Sample], digests: Mapping[Sample, str]) -> list[list[Sample]]:
    """Return the connected components of the near-duplicate graph of `samples`.

    Two samples are connected if their file `digests` are equal, if they show the same scene, even mirrored or rotated
    by a multiple of 90°, or if they show the same vessel in a similar scene.
    """
    first_index_by_digest: dict[str, int] = {}
    first_copy_indices = [
        first_index_by_digest.setdefault(digests[sample], index) for index, sample in enumerate(samples)
    ]
    edges = [np.array([np.arange(len(samples)), first_copy_indices])]
    for first, second in _find_similar_pairs(samples):
        # A fixed camera yields O(n²) pairs. One edge per frame preserves the connected components.
        indices, local_edges = np.unique([first, second], return_inverse=True)
        local_roots = _find_component_roots(local_edges, len(indices))
        edges.append(np.array([indices, indices[local_roots]]))
    roots = _find_component_roots(np.hstack(edges), len(samples))
    groups: dict[int, list[Sample]] = {}
    for sample, root in zip(samples, roots.tolist(), strict=True):
        groups.setdefault(root, []).append(sample)
    return list(groups.values())


def find_cross_split_duplicates(
    train: list[Sample], test: list[Sample], digests: Mapping[Sample, str]
) -> dict[Sample, Sample]:
    """Map each sample of `test` that has a near-duplicate in `train` to one of them. Matches are not transitive."""
    if not train or not test:
        return {}
    match_indices = np.full(len(test), -1)
    for first, second in _find_similar_pairs(train + test, boundary=len(train)):
        match_indices[second - len(train)] = first
    index_by_digest = {digests[sample]: index for index, sample in enumerate(train)}
    train_indices = (
        index_by_digest.get(digests[sample], train_index)
        for sample, train_index in zip(test, match_indices.tolist(), strict=True)
    )
    return {
        sample: train[train_index] for sample, train_index in zip(test, train_indices, strict=True) if train_index >= 0
    }


def _find_component_roots(edges: Array, node_count: int) -> Array:
    """Return the lowest node index in each node's connected component, given `edges` (2, n)."""
    weights = np.ones(edges.shape[1], bool)
    graph = coo_array((weights, tuple(edges)), (node_count, node_count))
    _, component_labels = connected_components(graph, directed=False)
    _, root_indices = np.unique(component_labels, return_index=True)
    return root_indices[component_labels]


def _find_similar_pairs(samples: list[Sample], boundary: int | None = None) -> Iterator[tuple[Array, Array]]:
    """Yield batches of near-duplicate index pairs (i, j) with i < j. A pair may occur more than once.

    With `boundary`, only pairs with i < `boundary` <= j are yielded.
    """
    with ThreadPoolExecutor() as pool:
        signatures = list(pool.map(compute_sample_signatures, samples))
    scene_signatures = np.stack([scene for scene, _ in signatures])
    vessel_signatures = np.stack([vessel for _, vessel in signatures])
    side = math.isqrt(scene_signatures.shape[1])
    thumbnails = scene_signatures.reshape(-1, side, side)
    invariants = _compute_invariants(thumbnails)
    for rows, columns in _generate_candidate_blocks(scene_signatures, vessel_signatures, invariants):
        if boundary:
            rows, columns = rows[rows < boundary], columns[columns >= boundary]
        scene_similarity, vessel_similarity = (
            vectors[rows] @ vectors[columns].T for vectors in (scene_signatures, vessel_signatures)
        )
        is_match = scene_similarity > SAME_SCENE_THRESHOLD
        is_match |= (scene_similarity > SIMILAR_SCENE_THRESHOLD) & (vessel_similarity > SAME_VESSEL_THRESHOLD)
        is_candidate = (invariants[rows] @ invariants[columns].T > SAME_SCENE_THRESHOLD) & ~is_match
        candidate_rows = np.flatnonzero(is_candidate.any(axis=1))
        candidate_columns = np.flatnonzero(is_candidate.any(axis=0))
        is_match[np.ix_(candidate_rows, candidate_columns)] |= _match_in_any_orientation(
            thumbnails[rows[candidate_rows]], thumbnails[columns[candidate_columns]]
        )
        row, column = np.nonzero(is_match)
        if (is_ordered := rows[row] < columns[column]).any():
            yield rows[row[is_ordered]], columns[column[is_ordered]]


def _compute_invariants(thumbnails: Array) -> Array:
    """Return vectors (n, side²) that do not change when `thumbnails` (n, side, side) are mirrored or rotated by 90°.

    Their dot product is an upper bound on the correlation of two thumbnails in any such orientation.
    """
    magnitudes = np.abs(dctn(thumbnails, axes=(1, 2), norm="ortho"))  # mirroring changes only the signs
    transposed = magnitudes.transpose(0, 2, 1)
    is_lower_triangle = np.tri(thumbnails.shape[1], dtype=bool)
    is_sorted = (magnitudes > transposed) == is_lower_triangle  # sorts each pair that transposition swaps
    return np.where(is_sorted, magnitudes, transposed).reshape(len(thumbnails), -1)


def _match_in_any_orientation(first: Array, second: Array) -> Array:
    """Return whether the thumbnails `first` (n, side, side) and `second` (m, side, side) show one scene, as (n, m)."""
    is_match = np.zeros((len(first), len(second)), bool)
    for mirrored in (first, first[:, ::-1]):
        for quarter_turn_count in range(4):
            rotated = np.rot90(mirrored, quarter_turn_count, axes=(1, 2))
            is_match |= np.tensordot(rotated, second, axes=((1, 2), (1, 2))) > SAME_SCENE_THRESHOLD
    return is_match


def _generate_candidate_blocks(
    scene_signatures: Array, vessel_signatures: Array, invariants: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield the row and column indices of the blocks of the similarity matrix to compute."""
    all_indices = np.arange(len(scene_signatures))
    is_exhaustive = len(scene_signatures) <= MAX_EXHAUSTIVE_COUNT
    for start in range(0, len(scene_signatures), BLOCK_ROW_COUNT):  # frames of one video are adjacent in name order
        yield (
            all_indices[start : start + BLOCK_ROW_COUNT],
            all_indices[start : None if is_exhaustive else start + 2 * BLOCK_ROW_COUNT],
        )
    rng = np.random.default_rng(0)
    tree_vectors = [scene_signatures, vessel_signatures] * (TREE_COUNT // 2) + [invariants] * INVARIANT_TREE_COUNT
    for vectors in [] if is_exhaustive else tree_vectors:
        for bucket in _partition_into_buckets(vectors, all_indices, rng):
            yield bucket, bucket


def _partition_into_buckets(vectors: Array, indices: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Recursively bisect `indices` along a high-variance direction of `vectors`, yielding buckets of similar ones."""
    if len(indices) <= MAX_BUCKET_SIZE:
        yield indices
        return
    subset = vectors[rng.choice(indices, 32)]
    subset -= subset.mean(axis=0)
    direction = subset.T @ (subset @ subset[0])  # one step of power iteration
    chunks = np.array_split(indices, len(indices) // MAX_BUCKET_SIZE)
    chunk_projections = [vectors[chunk] @ direction for chunk in chunks]
    projections = np.concatenate(chunk_projections)
    order = np.argsort(projections, kind="stable")
    for half in np.array_split(indices[order], 2):
        yield from _partition_into_buckets(vectors, half, rng)
