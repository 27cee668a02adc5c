"""The summary table of a sweep: one row per variant, averaged over splits and seeds."""

import io
import logging
from pathlib import Path
from typing import Any

import pandas as pd

from shipdet.analysis.report_manifest import back_up_file
from shipdet.analysis.runs.manifest import write_sweep_manifest
from shipdet.analysis.runs.metrics import DETECTION_METRICS, RANKING_METRIC, SIZE_ERROR_METRICS
from shipdet.analysis.runs.variants import OverridesByRun, group_by_classes, group_by_data_and_budget
from shipdet.analysis.sweep import SMOKE_TEST_STATUS, Sweep
from shipdet.analysis.wandb_summary import log_summary_to_wandb
from shipdet.io.csv_tables import write_csv_rows
from shipdet.utils.files import write_text
from shipdet.utils.logging import print_table

logger = logging.getLogger(__name__)


def write_sweep_summary(directory: Path, overrides: OverridesByRun) -> None:
    """Print and save the summary of the runs in `overrides`, with one table per data set and budget."""
    write_sweep_manifest(directory, overrides)
    tables = group_by_data_and_budget(overrides)
    for key, table_overrides in tables.items():
        sweep = Sweep(table_overrides)
        path = directory / ("summary.csv" if len(tables) == 1 else f"summary-{key}.csv")
        _save_summary(sweep.summary, path)
        _print_summary(sweep)
        if len(group_by_classes(table_overrides)) > 1:
            logger.warning("The jobs have different classes, so the scores of these rows are not comparable.")
        logger.info("Table: %s", path)
    if len(tables) > 1:
        back_up_file(directory / "summary.csv", directory)
    if len(overrides) > 1:
        logger.info("For intervals, figures and LaTeX, run: shipdet report %s", directory)
    for table_overrides in tables.values():
        for class_overrides in group_by_classes(table_overrides).values():
            log_summary_to_wandb(directory, class_overrides)


def _print_summary(sweep: Sweep) -> None:
    summary = sweep.summary.sort_values("val_rank", kind="stable") if sweep.is_tuning else sweep.summary
    logger.info("\n%s. Test scores by the %s protocol.", sweep.title, sweep.protocol.name)
    print_table([_format_row(row, summary) for row in summary.to_dict("records")])
    if sweep.status == SMOKE_TEST_STATUS:
        logger.info("A smoke budget only checks that the command runs. These scores mean nothing.")
    elif sweep.is_tuning and sweep.finished:
        logger.info("Rows are ranked by %s. Best on validation: %s", RANKING_METRIC, sweep.rank_variants()[0])
    if (leak_fraction := summary["leak_fraction"].max()) > 0:
        logger.warning("Up to %.1f%% of the test images have a near-duplicate in training.", 100 * leak_fraction)


def _format_row(row: dict[str, Any], summary: pd.DataFrame) -> dict[str, str]:
    def format_cell(key: str, template: str, missing: str = "-") -> str:
        return missing if pd.isna(row[key]) else template.format(row[key])

    return {
        "variant": row["variant"],
        "runs": f"{row['runs']} ({row['failed']} FAILED)" if row["failed"] else str(row["runs"]),
        **{
            key: format_cell(key, "{:.3f}") + format_cell(f"{key}_std", " ±{:.3f}", "")
            for key in (RANKING_METRIC, *DETECTION_METRICS)
        },
        **{key: format_cell(key, "{:.1%}") for key in SIZE_ERROR_METRICS if summary[key].notna().any()},
        "parameters": format_cell("parameters", "{:,}"),
        "gflops": format_cell("gflops", "{:.2f}"),
        "fps": format_cell("fps", "{:.1f}"),
    }


def _save_summary(summary: pd.DataFrame, path: Path) -> None:
    """Write `summary` to `path`. A file with other content is backed up first."""
    buffer = io.StringIO()
    rows = summary.astype(object).where(summary.notna(), None).to_numpy().tolist()
    write_csv_rows(buffer, [list(summary), *rows], "\n")
    if not path.exists() or path.read_bytes() != buffer.getvalue().encode():
        back_up_file(path, path.parent)
        write_text(path, buffer.getvalue())
