"""The runs of one results table: one experiment, on one data set, at one budget."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shipdet.analysis.prediction_cache import PredictionCache
from shipdet.analysis.runs.external import ExternalRun
from shipdet.analysis.runs.manifest import find_sweep_directories, select_requested_runs
from shipdet.analysis.runs.metrics import (
    METRIC_HEADINGS,
    RANKING_METRIC,
    SIZE_ERROR_METRICS,
    collect_run_metrics,
    index_weather_metrics,
    summarize_variants,
)
from shipdet.analysis.runs.published_results import PublishedTable, VariantConfig, find_published_table
from shipdet.analysis.runs.variants import (
    OverridesByRun,
    get_flat_config,
    get_override_key,
    get_varied_overrides,
    group_by_classes,
    group_by_data_and_budget,
    group_runs_by_variant,
)
from shipdet.errors import InputError
from shipdet.metrics.protocols import COCO, ScoringProtocol, get_protocol
from shipdet.runs.directory import Run
from shipdet.utils.files import compute_json_digest

SMOKE_TEST_STATUS = "smoke test, not a result"
REDUCED_BUDGET_STATUS = "not trained at full budget"
RANDOM_SPLIT_WARNING = "randomly split"
RANDOM_SPLIT_METHODS = ("random", "augmented")
PAPER_IMAGE_SIZE_PX = 640


class ScoreContext(NamedTuple):
    """What must accompany a score wherever it is shown."""

    status: str = ""  # SMOKE_TEST_STATUS, REDUCED_BUDGET_STATUS or ""
    protocol: ScoringProtocol | None = None
    is_random_split: bool = False

    @property
    def warning(self) -> str:
        return "; ".join(filter(None, [self.status, RANDOM_SPLIT_WARNING if self.is_random_split else ""]))


class Sweep:
    """Runs grouped into variants, with their metrics.

    Args:
        overrides: The runs in job order, each with its command's overrides.
        data_root: The data set's location, if it has moved.
        notes: Messages for the report.
        protocol: Runs record COCO metrics. For another protocol, their saved predictions are rescored.
        predictions: Other tools' test predictions, each as `PATH` or `NAME=PATH`. Equal names form one variant.

    Attributes:
        trained_variants: The runs of `overrides` by variant name.
        variants: `trained_variants`, followed by the variants of `predictions`.
        finished: `variants`, with only the finished runs.
        metrics_by_run: The test metrics, validation metrics and costs of each finished run.
    """

    def __init__(
        self,
        overrides: OverridesByRun,
        data_root: str | None = None,
        notes: Sequence[str] = (),
        protocol: ScoringProtocol = COCO,
        predictions: Sequence[str] = (),
    ) -> None:
        runs = list(overrides)
        self.config = get_flat_config(runs[0])
        self.class_names: list[str] = runs[0].job["class_names"]
        self.notes = list(notes)
        self.protocol = protocol
        self.prediction_cache = PredictionCache(data_root, protocol)
        self.weather = index_weather_metrics(runs)
        self.trained_variants = group_runs_by_variant(runs, overrides)
        self.variant_configs = {
            name: VariantConfig(
                get_flat_config(run),
                list(map(get_override_key, get_varied_overrides(run, runs, overrides))),
                overrides[run],
            )
            for name, (run, *_) in self.trained_variants.items()
        }
        self.metrics_by_run = {run: self._collect_metrics(run) for run in runs if run.finished}
        self.variants = dict(self.trained_variants)
        for argument in predictions:
            self._add_external_run(argument)
        self.finished = {
            name: finished_runs
            for name, variant_runs in self.variants.items()
            if (finished_runs := [run for run in variant_runs if run in self.metrics_by_run])
        }
        self.baseline = next(iter(self.finished), "")

    def _collect_metrics(self, run: Run) -> dict[str, float]:
        metrics = collect_run_metrics(run)
        if self.protocol is COCO:
            return metrics
        metrics = {key: value for key, value in metrics.items() if key not in SIZE_ERROR_METRICS}
        metrics |= self.prediction_cache.compute_test_metrics(run)
        for key, (metric, weather) in index_weather_metrics([run]).items():
            metrics[key] = self.prediction_cache.compute_test_metrics(run, weather)[metric]
        return metrics

    def _add_external_run(self, argument: str) -> None:
        """Add the predictions that `argument` names, as a run on the test split that they were made for."""
        name, separator, location = argument.partition("=")
        if not separator or Path(argument).exists():
            location = argument
            name = Path(argument).parent.name if Path(argument).name == "labels" else Path(argument).stem
        path = Path(location).expanduser()
        if not name or name in self.trained_variants:
            raise InputError(f"--predictions {argument} needs a name that no variant has.", hint="Write NAME=PATH.")
        run_by_test_set: dict[frozenset[str], ExternalRun] = {}
        for run in self.metrics_by_run:
            run_by_test_set.setdefault(frozenset(run.splits["test"]), ExternalRun(run.directory, path))
        if not run_by_test_set:
            raise InputError("--predictions requires a finished run, whose test split it is scored on.")
        detections = self.prediction_cache.load_external_detections(next(iter(run_by_test_set.values())))
        predicted_names = {image_name for image_name in detections if len(detections[image_name].boxes)}
        # With one test set, predictions on other images are harmless. With several, they identify the split.
        test_sets = [names for names in run_by_test_set if len(run_by_test_set) == 1 or predicted_names <= names]
        if len(test_sets) != 1 or not predicted_names & test_sets[0]:
            raise InputError(
                f"The {len(predicted_names)} images with predictions in {path} do not identify one test split.",
                hint="Give one source per split, with the predictions for only its test images.",
            )
        external_run = run_by_test_set[test_sets[0]]
        if external_run in self.metrics_by_run:
            raise InputError(f"--predictions names {path} twice.")
        if empty_count := len(test_sets[0] - predicted_names):
            self.notes.append(f"{path} has no detection on {empty_count} of {len(test_sets[0])} test images.")
        self.variants.setdefault(name, []).append(external_run)
        self.metrics_by_run[external_run] = self.prediction_cache.compute_test_metrics(external_run)

    @cached_property
    def _statistics(self) -> pd.DataFrame:
        return summarize_variants(self.variants, self.metrics_by_run)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The table that `summary.csv` contains."""
        return self._statistics.assign(
            val_rank=self._statistics[RANKING_METRIC].rank(method="min", ascending=False).astype("Int64"),
            leak_fraction=[self._compute_mean_leakage(runs) for runs in self.variants.values()],
            protocol=self.protocol.name,
        )

    def _compute_mean_leakage(self, runs: list[Run]) -> float:
        try:
            return round(float(np.mean([self.prediction_cache.get_leakage_fraction(run) for run in runs])), 4)
        except InputError:  # the data is unavailable
            return np.nan

    @cached_property
    def means(self) -> dict[str, dict[str, Any]]:
        """Each variant's means and standard deviations, with the keys of `summary` and without missing values."""
        rows = self._statistics.to_dict("records")
        return {row["variant"]: {key: value for key, value in row.items() if pd.notna(value)} for row in rows}

    @cached_property
    def test_set_digests(self) -> dict[Run, str]:
        """A digest of each finished run's test images."""
        return {run: compute_json_digest(run.splits["test"]) for run in self.metrics_by_run}

    @cached_property
    def published_table(self) -> PublishedTable:
        """The published results that correspond to the variants."""
        return find_published_table(self.config["name"], self.variant_configs)

    @cached_property
    def status(self) -> str:
        """The warning about the training budget, or "" if all runs had the full budget."""
        if self.config["budget.name"] == "smoke":
            return SMOKE_TEST_STATUS
        runs = self.finished_trained_runs
        return "" if runs and all(map(self._has_full_budget, runs)) else REDUCED_BUDGET_STATUS

    @cached_property
    def context(self) -> ScoreContext:
        is_random_split = any(runs[0].job["split"] in RANDOM_SPLIT_METHODS for runs in self.variants.values())
        return ScoreContext(self.status, self.protocol, is_random_split)

    @property
    def validation_context(self) -> ScoreContext:
        """The context of validation scores, which are recorded during training and are never rescored."""
        return self.context._replace(protocol=COCO)

    @property
    def finished_trained_runs(self) -> list[Run]:
        return [run for run in self.metrics_by_run if not isinstance(run, ExternalRun)]

    def require_finished(self, trained_only: bool = False) -> dict[str, list[Run]]:
        """Return `finished`, optionally without other tools' variants. Raise `InputError` if it is empty."""
        if not self.finished:
            raise InputError("No job has finished.")
        return {name: runs for name, runs in self.finished.items() if name in self.trained_variants or not trained_only}

    def _has_full_budget(self, run: Run) -> bool:
        config = get_flat_config(run)
        return (
            config["budget.name"] == "paper"
            and self.metrics_by_run[run]["epochs"] >= config.get("recipe.epochs", 0)
            and config["budget.image_size"] >= PAPER_IMAGE_SIZE_PX
            and not config["budget.max_images"]
        )

    @property
    def title(self) -> str:
        data_name = self.config["data.name"]
        root_name = Path(self.config.get("data.root") or "").name
        if root_name not in ("", data_name):
            data_name += f" ({root_name})"
        return f"{self.config['name']}: data={data_name}, budget={self.config['budget.name']}"

    @property
    def headings(self) -> dict[str, str]:
        """The display name of each test metric that at least one variant has."""
        weather_headings = {
            key: f"{METRIC_HEADINGS[metric]} in {weather}" for key, (metric, weather) in self.weather.items()
        }
        return {
            key: heading
            for key, heading in (METRIC_HEADINGS | weather_headings).items()
            if any(key in metrics for metrics in self.metrics_by_run.values())
        }

    @property
    def is_tuning(self) -> bool:
        """Whether the variants are several settings of one model, among which validation scores must choose."""
        model_names = [config.settings["model.name"] for config in self.variant_configs.values()]
        return len(model_names) > 1 and len(set(model_names)) == 1

    def rank_variants(self) -> list[str]:
        """Return the finished trained variants by descending validation mAP50-95."""
        names = self.require_finished(trained_only=True)
        return sorted(names, key=lambda name: -self.means[name].get(RANKING_METRIC, 0))

    @property
    def unfinished_messages(self) -> list[str]:
        """One message for each job that failed or has not finished."""
        messages = []
        for run in (run for runs in self.variants.values() for run in runs if run not in self.metrics_by_run):
            error = run.error.read_text(encoding="utf-8", errors="replace").strip() if run.error.exists() else ""
            state = f"failed: {error.splitlines()[-1]}" if error else "has not finished."
            messages.append(f"{run.directory.name} {state}")
        return messages


def open_sweeps(
    directory: str | Path,
    data_root: str | Path | None = None,
    baseline: str | None = None,
    all_runs: bool = False,
    predictions: Sequence[str] = (),
    protocol: str = COCO.name,
) -> list[Sweep]:
    """Return one `Sweep` per table in `directory`, which holds a run, a sweep or several sweeps.

    The other arguments are the options of `shipdet report`.
    """
    tables = []
    for sweep_directory in find_sweep_directories(Path(directory)):
        overrides, notes = select_requested_runs(sweep_directory, all_runs)
        for table_overrides in group_by_data_and_budget(overrides).values():
            groups = group_by_classes(table_overrides)
            for class_names, group in groups.items():
                class_note = f"The jobs have different classes. This section has those with: {', '.join(class_names)}."
                tables.append((group, [*notes, class_note] if len(groups) > 1 else notes))
    if predictions and len(tables) > 1:
        raise InputError(f"--predictions requires one data set and budget, but {directory} has {len(tables)} tables.")
    root = None if data_root is None else str(data_root)
    sweeps = [Sweep(overrides, root, notes, get_protocol(protocol), predictions) for overrides, notes in tables]
    variant_names = dict.fromkeys(name for sweep in sweeps for name in sweep.finished)
    if baseline is not None and baseline not in variant_names:
        raise InputError(f"--baseline is '{baseline}', but the variants that have finished are {list(variant_names)}")
    for sweep in sweeps:
        if baseline in sweep.finished:
            sweep.baseline = baseline
        elif sweep.finished and (first_variant := next(iter(sweep.variants))) != sweep.baseline:
            sweep.notes.append(f"{first_variant} has no finished run, so the baseline is {sweep.baseline}.")
    return sweeps


def open_sweep(directory: str | Path, **options: Any) -> Sweep:
    """Return the only `Sweep` of `open_sweeps(directory, **options)`. Raise `InputError` if there are several."""
    sweep, *others = open_sweeps(directory, **options)
    if others:
        titles = "".join(f"\n  {candidate.title}" for candidate in (sweep, *others))
        raise InputError(f"{directory} holds several tables. Name one's directory, or use open_sweeps:{titles}")
    return sweep
