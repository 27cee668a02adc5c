"""Logs a sweep's summary, charts and error analysis to Weights & Biases, as one more run in its jobs' group."""

import io
import logging
from pathlib import Path

import pandas as pd
from omegaconf import DictConfig, OmegaConf

from shipdet.analysis.runs.metrics import COST_METRICS
from shipdet.analysis.runs.variants import OverridesByRun, get_override_key
from shipdet.analysis.sweep import SMOKE_TEST_STATUS, Sweep
from shipdet.config import CONFIG_DIRECTORY
from shipdet.runs.wandb_logging import start_wandb_run
from shipdet.utils.files import compute_json_digest, write_text

logger = logging.getLogger(__name__)

JOB_TYPE = "summary"
WANDB_SECTION = "sweep"
SUMMARY_TABLE_KEY = "sweep/summary"
NON_METRIC_COLUMNS = [
    "variant",
    "runs",
    "failed",
    *COST_METRICS,
    "model",
    "data",
    "split",
    "budget",
    "epochs",
    "image_size",
    "leak_fraction",
]
DPI = 130


def log_summary_to_wandb(sweep_directory: Path, overrides: OverridesByRun) -> None:
    """Log the summary once per state of the sweep's results. A single job is skipped: its W&B run has the same data."""
    finished_runs = [run for run in overrides if run.finished]
    if len(overrides) < 2 or not finished_runs:
        return
    try:
        config = _apply_logger_overrides(finished_runs[0].config, overrides[finished_runs[0]])
        if not config.logger.wandb:
            return
        state_digest = compute_json_digest([str(config.logger), [(run.job["id"], run.finished) for run in overrides]])
        if not (marker_path := sweep_directory / "wandb" / f"{state_digest}.sent").exists():
            _upload_summary(sweep_directory, overrides, config, state_digest)
            write_text(marker_path, "Remove this file, and the sweep's command will send its summary to W&B again.\n")
    except Exception as error:  # W&B is only a mirror, so its errors must not fail the sweep
        logger.warning("The summary was not sent to W&B: %r. Repeat the command to try again.", error)


def _apply_logger_overrides(config: DictConfig, overrides: list[str]) -> DictConfig:
    """Apply the logger `overrides` to `config`, which is the first command's. A later command may set `logger=csv`."""
    for override in overrides:
        if (
            get_override_key(override) == "logger"
            and (path := CONFIG_DIRECTORY / "logger" / f"{override.partition('=')[2]}.yaml").is_file()
        ):
            config.logger = OmegaConf.load(path)
    config.merge_with_dotlist(
        [override.lstrip("+") for override in overrides if override.lstrip("+").startswith("logger.")]
    )
    return config


def _upload_summary(sweep_directory: Path, overrides: OverridesByRun, config: DictConfig, state_digest: str) -> None:
    # These imports take seconds, so they are deferred until there is something to upload.
    import wandb
    from PIL import Image

    from shipdet.analysis.exhibits.chart import Chart, ImageGrid
    from shipdet.analysis.exhibits.table import Table
    from shipdet.analysis.report import ERROR_ANALYSIS_SECTIONS, build_exhibits, list_report_sections

    def convert_frame(frame: pd.DataFrame) -> wandb.Table:
        return wandb.Table(list(frame), frame.astype(object).where(frame.notna(), None).to_numpy().tolist())

    sweep = Sweep(overrides)
    summary = sweep.summary[NON_METRIC_COLUMNS] if sweep.status == SMOKE_TEST_STATUS else sweep.summary
    payload: dict[str, wandb.Table | wandb.Image] = {
        SUMMARY_TABLE_KEY: convert_frame(summary.assign(status=sweep.context.warning))
    }
    sections = [
        section
        for section in list_report_sections(sweep)
        if section.exhibit_type is Chart
        or (section.exhibit_type is Table and section in ERROR_ANALYSIS_SECTIONS and sweep.status != SMOKE_TEST_STATUS)
        or (section.exhibit_type is ImageGrid and config.logger.get("upload_images"))
    ]
    for exhibit in build_exhibits(sweep, sections)[0]:
        key = f"{WANDB_SECTION}/{exhibit.name}"
        if isinstance(exhibit, Table):
            payload[key] = convert_frame(exhibit.frame)
        else:
            content = exhibit.encode_figure("png", DPI) if isinstance(exhibit, Chart) else exhibit.jpeg
            payload[key] = wandb.Image(Image.open(io.BytesIO(content)), caption=exhibit.title)
    init_options = {"id": state_digest, "name": f"{config.name}-summary", "job_type": JOB_TYPE, "dir": sweep_directory}
    with start_wandb_run(config, next(iter(overrides)).directory.parent, **init_options) as wandb_run:
        wandb_run.log(payload)
