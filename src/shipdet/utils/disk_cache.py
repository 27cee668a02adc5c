"""Memoization of JSON values in the user cache directory."""

import json
from collections.abc import Callable
from contextlib import suppress

from platformdirs import user_cache_path

from shipdet.utils.files import compute_json_digest, write_json


def load_or_compute[Value](namespace: str, key: object, compute: Callable[[], Value]) -> Value:
    """Return the value cached for the JSON-serializable `key`, or call `compute` and cache its result.

    Exceptions are not cached. If the cache is corrupt or read-only, the value is recomputed.
    """
    path = user_cache_path("shipdet") / namespace / f"{compute_json_digest(key)}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    value = compute()
    with suppress(OSError):
        write_json(path, value)
    return value
