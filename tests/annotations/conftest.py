import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def make():
    """Return a function that writes files from text or bytes, or a blank image from a size (None is 200x100)."""

    def write_files(root, files):
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).unlink(missing_ok=True)  # overwriting a file forces a flush on some file systems
            if content is None or isinstance(content, tuple):
                Image.new("L", content or (200, 100)).save(root / name)
            else:
                (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return root

    return write_files


@pytest.fixture
def corner_gap():
    """Return a function that gives the largest Hausdorff distance between paired corner sets (n, 4, 2)."""

    def compute_corner_distance(first, second):
        assert np.shape(first) == np.shape(second)
        distances = np.linalg.norm(np.array(first)[:, :, None] - np.array(second)[:, None], axis=-1)
        return max(distances.min(axis=1).max(initial=0), distances.min(axis=2).max(initial=0))

    return compute_corner_distance


@pytest.fixture
def mangle(rng):
    """Return a function that applies 1 to 3 random mutations: deletions, copies, syntax tokens or random bytes."""
    tokens = [*(bytes([byte]) for byte in b'-09e.,;:"<>[]{} \n\0\xff'), b"1e999", b"null", b"[]", b"{}", b"9" * 400]

    def corrupt_bytes(content):
        content = bytearray(content)
        for _ in range(rng.integers(1, 4)):
            start, source_offset = rng.integers(len(content) + 1, size=2)
            replacements = [
                b"",
                tokens[rng.integers(len(tokens))],
                content[source_offset : source_offset + 12],
                rng.bytes(2),
            ]
            content[start : start + rng.integers(5)] = replacements[rng.integers(len(replacements))]
        return bytes(content)

    return corrupt_bytes
