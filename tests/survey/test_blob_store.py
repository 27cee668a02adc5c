import errno
import tracemalloc
from contextlib import closing
from unittest.mock import Mock

from shipdet.survey.measurement import blob_store


def test_blobs_beyond_the_limit_use_no_memory(monkeypatch):
    monkeypatch.setattr(blob_store, "MAX_MEMORY_BYTES", 100_000)
    with closing(blob_store.BlobStore()) as store:
        tracemalloc.start()
        for index in range(100):
            store.append(bytes([index]) * 50_000)
        retained_bytes, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert retained_bytes < 500_000
        assert all(store.read(index) == bytes([index]) * 50_000 for index in range(100))


def test_blobs_stay_readable_if_the_disk_is_full(monkeypatch):
    monkeypatch.setattr(blob_store, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr("tempfile.TemporaryFile", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    store = blob_store.BlobStore()
    assert store.read(store.append(b"track")) == b"track"
