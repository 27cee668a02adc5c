"""Training curves from the CSV logs in a sweep's run directories."""

import pandas as pd

from shipdet.errors import wrap_read_errors
from shipdet.runs.directory import Run


def read_metrics_log(run: Run) -> pd.DataFrame:
    """Return all logged metrics, indexed by 1-based epoch. For a repeated epoch, the latest attempt is used."""
    log_paths = sorted(run.directory.glob("logs/version_*/metrics.csv"), key=lambda path: int(path.parent.name[8:]))
    # An attempt that was killed while writing may have left an empty file.
    if not (log_paths := [path for path in log_paths if path.stat().st_size]):
        return pd.DataFrame()
    with wrap_read_errors(run.directory / "logs", KeyError):
        log = pd.concat(map(pd.read_csv, log_paths)).dropna(subset="epoch")
        return log.groupby(log.pop("epoch").astype(int) + 1).last()
