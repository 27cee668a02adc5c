"""The schedule of the partial registers that a killed survey leaves."""

import math
import time
from collections.abc import Callable

INTERVAL_S = 30.0
MAX_DURATION_S = 2.0  # tracking waits for a checkpoint, so a longer one would end the tracks of a live source


class CheckpointSchedule:
    """Calls `save_checkpoint` every `INTERVAL_S`, until a call exceeds `MAX_DURATION_S`."""

    def __init__(self, save_checkpoint: Callable[[], None]) -> None:
        self._save_checkpoint = save_checkpoint
        self._due_time_s = time.monotonic() + INTERVAL_S

    def save_if_due(self) -> None:
        start_time_s = time.monotonic()
        if start_time_s >= self._due_time_s:
            self._save_checkpoint()
            end_time_s = time.monotonic()
            self._due_time_s = end_time_s + INTERVAL_S if end_time_s - start_time_s <= MAX_DURATION_S else math.inf
