"""Process-wide resources: CPUs, threads and garbage collection."""

import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import cv2

MAX_PENDING_TASKS = 3  # concurrent items, so that reading and drawing overlap with inference


def get_cpu_count() -> int:
    """Return the number of CPUs available to this process. `os.cpu_count` ignores container and cluster limits."""
    return cv2.getNumberOfCPUs()


def map_with_prefetch[Item, Outcome](function: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """Map `function` over `items` in a thread pool, in order. Unlike `Executor.map`, it consumes `items` lazily."""
    with ThreadPoolExecutor(MAX_PENDING_TASKS) as executor:
        pending: deque[Future[Outcome]] = deque()
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) == MAX_PENDING_TASKS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Suspend garbage collection during imports that allocate about a million long-lived objects."""
    gc.disable()
    try:
        yield
    finally:
        # Freezing and unfreezing moves the objects to the oldest generation without traversing them. They must not
        # stay frozen: they would never be finalized, and nanobind extensions such as Triton report that at exit.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
