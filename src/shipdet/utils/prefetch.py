"""Running an iterator concurrently with its consumer."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice


def iterate_in_background[Item](items: Iterable[Item], buffer_size: int) -> Generator[Item]:
    """Yield `items`, which a background thread produces up to `buffer_size` ahead. Closing the generator joins it."""
    iterator = iter(items)

    def read_next_item() -> list[Item]:
        return list(islice(iterator, 1))

    with ThreadPoolExecutor(1) as executor:
        pending = deque(executor.submit(read_next_item) for _ in range(buffer_size))
        try:
            while batch := pending.popleft().result():
                pending.append(executor.submit(read_next_item))
                yield batch.pop()
        finally:
            executor.shutdown(cancel_futures=True)
