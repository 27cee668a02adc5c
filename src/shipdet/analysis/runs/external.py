"""Another tool's predictions, presented as a finished run."""

from dataclasses import dataclass
from pathlib import Path

from shipdet.runs.directory import Run


@dataclass(frozen=True)
class ExternalRun(Run):
    """The predictions at `prediction_path`, on the test split of the run in `directory`.

    Only the data, splits and classes of that run apply. Its model, logs and results do not.
    """

    prediction_path: Path
