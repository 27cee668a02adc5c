"""The recorded metrics of each run, and their means per variant."""

from collections.abc import Iterable, Mapping

import pandas as pd

from shipdet.analysis.runs.external import ExternalRun
from shipdet.analysis.runs.training_logs import read_metrics_log
from shipdet.analysis.runs.variants import get_flat_config
from shipdet.runs.directory import Run

DETECTION_METRICS = ["precision", "recall", "mAP50", "mAP50_95"]
MAP_METRICS = ["mAP50", "mAP50_95"]  # also reported for the validation split and for each weather condition
SIZE_ERROR_METRICS = ["length_error", "beam_error"]
COST_METRICS = ["parameters", "gflops", "fps"]
VALIDATION_METRICS = [f"val_{name}" for name in MAP_METRICS]
RANKING_METRIC = "val_mAP50_95"
METRIC_HEADINGS = {
    "precision": "Precision",
    "recall": "Recall",
    "mAP50": "mAP50",
    "mAP50_95": "mAP50-95",
    "length_error": "Length error",
    "beam_error": "Beam error",
}


def collect_run_metrics(run: Run) -> dict[str, float]:
    """Return a finished run's test metrics and costs, plus entries such as `val_mAP50` and `mAP50_rain`."""
    result = run.result
    metrics = result["test"] | {name: result[name] for name in (*COST_METRICS, "epochs") if name in result}
    validation = result.get("validation") or _recover_validation_metrics(run)
    metrics |= {f"val_{name}": validation[name] for name in MAP_METRICS if name in validation}
    for weather, weather_metrics in result.get("weather", {}).items():
        metrics |= {f"{name}_{weather}": weather_metrics[name] for name in MAP_METRICS}
    return metrics


def _recover_validation_metrics(run: Run) -> dict[str, float]:
    """Migrate a version 1 `result.json` without `validation`, from the log of its best epoch."""
    log = read_metrics_log(run)
    epoch = run.result.get("best_epoch")
    return {name: log.at[epoch, f"val/{name}"] for name in MAP_METRICS if epoch in log.index and f"val/{name}" in log}


def index_weather_metrics(runs: Iterable[Run]) -> dict[str, tuple[str, str]]:
    """Map each key such as `mAP50_rain` that one of `runs` has to its metric name and weather condition."""
    weather_names = [weather for run in runs if run.finished for weather in run.result.get("weather", ())]
    return {f"{name}_{weather}": (name, weather) for weather in weather_names for name in MAP_METRICS}


def summarize_variants(
    runs_by_variant: Mapping[str, list[Run]], metrics_by_run: Mapping[Run, dict[str, float]]
) -> pd.DataFrame:
    """Return each variant's means and sample standard deviations. Runs not in `metrics_by_run` count as failed."""
    weather_keys = list(index_weather_metrics(metrics_by_run))
    keys = [*DETECTION_METRICS, *SIZE_ERROR_METRICS, *COST_METRICS, "epochs", *VALIDATION_METRICS, *weather_keys]
    rows = []
    for name, runs in runs_by_variant.items():
        config = get_flat_config(runs[0])
        results = pd.DataFrame(
            [metrics_by_run[run] for run in runs if run in metrics_by_run], columns=keys, dtype=float
        )
        is_external = isinstance(runs[0], ExternalRun)
        rows.append(
            {
                "variant": name,
                "runs": len(results),
                **results[DETECTION_METRICS].mean(),
                **results[DETECTION_METRICS].std().add_suffix("_std"),
                **results[[*COST_METRICS, *SIZE_ERROR_METRICS]].mean(),
                "failed": len(runs) - len(results),
                "model": name if is_external else config["model.name"],
                "data": config["data.name"],
                "split": runs[0].job["split"],
                "budget": None if is_external else config["budget.name"],
                "epochs": results["epochs"].max(),
                "image_size": None if is_external else config["budget.image_size"],
                **results[[*VALIDATION_METRICS, *weather_keys]].mean(),
                **results[[*SIZE_ERROR_METRICS, *weather_keys, *VALIDATION_METRICS]].std().add_suffix("_std"),
            }
        )
    summary = pd.DataFrame(rows).round(4).round({"fps": 1, "parameters": 0})
    return summary.astype({"parameters": "Int64", "epochs": "Int64", "image_size": "Int64"})
