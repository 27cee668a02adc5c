"""Tables of a sweep's metrics, costs and differences, with the published results for comparison."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import pandas as pd

from shipdet.analysis.comparison import MIN_VERDICT_GROUP_COUNT, Difference, Verdict, compare_with_baseline
from shipdet.analysis.exhibits.table import Column, Record, Table, format_number
from shipdet.analysis.runs.metrics import (
    COST_METRICS,
    DETECTION_METRICS,
    MAP_METRICS,
    METRIC_HEADINGS,
    RANKING_METRIC,
    SIZE_ERROR_METRICS,
)
from shipdet.analysis.runs.published_results import MILLION, find_published_table, get_published_class_metrics
from shipdet.analysis.runs.variants import get_flat_config
from shipdet.analysis.sweep import REDUCED_BUDGET_STATUS, SMOKE_TEST_STATUS, ScoreContext, Sweep
from shipdet.errors import InputError
from shipdet.geometry.boxes import CONFIDENCE_THRESHOLD

VARIANT_COLUMN = Column("variant", "Variant")
WITHHELD_NOTE = "A smoke budget only checks that the command runs, so its scores are withheld."


def _join_unique_values(values: Iterable[Any]) -> str:
    return " or ".join(dict.fromkeys(str(value) for value in values if value is not None)) or "unknown"


def _get_format_spec(metric: str) -> str:
    return ".2%" if metric in SIZE_ERROR_METRICS else ".3f"


def _cite_source(source: str, records: Iterable[Record]) -> list[str]:
    is_cited = any(key.startswith("paper_") for record in records for key in record)
    return [f"Paper: {source}."] if is_cited else []


def _format_run_count(record: Record) -> str:
    return f"{record['runs']} of {record['runs'] + record['failed']}" if record["failed"] else str(record["runs"])


def select_scores(sweep: Sweep, variant: str, keys: Iterable[str]) -> dict[str, float | None]:
    """Return the mean and `_std` of each of `keys` for `variant`. They are None if missing, and for a smoke test."""
    means: Mapping[str, float] = {} if sweep.status == SMOKE_TEST_STATUS else sweep.means[variant]
    return {column: means.get(column) for key in keys for column in (key, f"{key}_std")}


def describe_speed_measurement(sweep: Sweep) -> str:
    """Return the note that states the conditions of GFLOPs and FPS."""
    hardware = _join_unique_values(run.result.get("hardware") for run in sweep.finished_trained_runs)
    image_sizes = _join_unique_values(means.get("image_size") for means in sweep.means.values())
    return f"GFLOPs are at 640×640. FPS is at {image_sizes} px, on {hardware}."


def tabulate_validation_metrics(sweep: Sweep) -> Table:
    """Rank the variants by validation mAP50-95. The table has no test score, so a setting can be chosen from it."""
    records = [
        {"rank": rank, "variant": name, "runs": sweep.means[name]["runs"]}
        | select_scores(sweep, name, [f"val_{key}" for key in MAP_METRICS])
        for rank, name in enumerate(sweep.rank_variants(), 1)
    ]
    columns = [Column("rank", "Rank"), VARIANT_COLUMN, Column("runs", "Runs")]
    columns += [Column(f"val_{key}", METRIC_HEADINGS[key], ".3f", max) for key in MAP_METRICS]
    note = "At each run's best epoch. Choose a setting here, and report its test score."
    notes = [WITHHELD_NOTE if sweep.status == SMOKE_TEST_STATUS else note]
    return Table("validation", "Validation scores", records, columns, notes, sweep.validation_context)


def tabulate_test_metrics(sweep: Sweep) -> Table:
    """Tabulate the test metrics, as in YOLOSeaShip's Tables 2 to 4 and YOLO-LFVM's Tables 2 and 3, without costs."""
    is_withheld = sweep.status == SMOKE_TEST_STATUS
    headings = sweep.headings or METRIC_HEADINGS
    records = []
    for name, means in sweep.means.items():
        published = sweep.published_table.rows.get(name, {})
        record = {key: means[key] for key in ("variant", "runs", "failed")}
        for key in headings:
            record |= select_scores(sweep, name, [key])
            if key in published:
                record[f"paper_{key}"] = published[key]
        records.append(record)
    columns = [VARIANT_COLUMN, Column("runs", "Runs", _format_run_count)]
    for key, heading in headings.items():
        columns.append(Column(key, heading, (lambda _: "withheld") if is_withheld else _get_format_spec(key)))
        columns.append(Column(f"paper_{key}", "Paper", _get_format_spec(key)))
    epochs = _join_unique_values(metrics.get("epochs") for metrics in sweep.metrics_by_run.values())
    image_sizes = _join_unique_values(means.get("image_size") for means in sweep.means.values())
    method_note = (
        "Mean ± standard deviation over the runs. "
        f"Precision and recall count detections with a score from {CONFIDENCE_THRESHOLD}."
    )
    notes = [
        f"{sweep.title}, with {epochs} epochs at {image_sizes} px.",
        WITHHELD_NOTE if is_withheld else method_note,
        *_cite_source(sweep.published_table.source, records),
    ]
    return Table("scores", "Test scores", records, columns, notes, sweep.context)


def tabulate_costs(sweep: Sweep) -> Table:
    """Tabulate parameter counts, GFLOPs and FPS. They are measured, so they are valid at any budget."""
    table = find_published_table(sweep.config["name"], sweep.variant_configs, costs=True)
    records = []
    for name in sweep.trained_variants:
        means = sweep.means[name]
        record = {"variant": name} | {key: means.get(key) for key in COST_METRICS}
        record["parameters_m"] = means["parameters"] / MILLION if "parameters" in means else None
        record["image_size"] = means["image_size"]
        published = table.rows.get(name, {})
        if published:
            record["paper_parameters_m"] = published["parameters"] * table.parameters_per_m / MILLION
            record |= {f"paper_{key}": published[key] for key in ("gflops", "fps") if key in published}
        records.append(record)
    columns = [
        VARIANT_COLUMN,
        Column("parameters", "Parameters", ","),
        Column("parameters_m", "In M", ".2f"),
        Column("paper_parameters_m", "Paper", ".2f"),
        Column("gflops", "GFLOPs", ".2f"),
        Column("paper_gflops", "Paper", "g"),
        Column("fps", "FPS", ".1f"),
        Column("paper_fps", "Paper", ".2f"),
    ]
    notes = [describe_speed_measurement(sweep), *_cite_source(table.source, records)]
    if table.parameters_per_m != MILLION:
        notes.append(f"M is one million. That paper's counts are converted from its M of {table.parameters_per_m:,}.")
    context = ScoreContext(REDUCED_BUDGET_STATUS if sweep.status else "")
    return Table("costs", "Size and speed", records, columns, notes, context)


def tabulate_class_metrics(sweep: Sweep) -> Table:
    """Tabulate each variant's test metrics by class, as in YOLOSeaShip's Table 1."""
    records = []
    for name, runs in sweep.require_finished().items():
        metrics = pd.DataFrame([sweep.metrics_by_run[run] for run in runs])
        for class_name in (*sweep.class_names, None):
            keys = [f"{key.removeprefix('m')}/{class_name}" if class_name else key for key in DETECTION_METRICS]
            class_metrics = metrics.reindex(columns=keys).set_axis(DETECTION_METRICS, axis=1).dropna()
            if class_metrics.empty:
                continue
            config = sweep.variant_configs.get(name)
            published = get_published_class_metrics(config, class_name) if config else {}
            record = {"variant": name, "class": class_name or "all", "runs": len(class_metrics)}
            for key in DETECTION_METRICS:
                column = key.removeprefix("m")
                record |= {column: class_metrics[key].mean(), f"{column}_std": class_metrics[key].std()}
                if key in published:
                    record[f"paper_{column}"] = published[key]
            records.append(record)
    columns = [VARIANT_COLUMN, Column("class", "Class")]
    for key in DETECTION_METRICS:
        columns.append(Column(key.removeprefix("m"), METRIC_HEADINGS[key].removeprefix("m"), ".3f"))
        columns.append(Column(f"paper_{key.removeprefix('m')}", "Paper", ".3f"))
    notes = ["Mean ± standard deviation over the runs whose test images show the class."]
    notes += _cite_source("YOLOSeaShip, Table 1, on SeaShips(7000)", records)
    return Table("classes", "Test scores by class", records, columns, notes, sweep.context)


def difference_table(sweep: Sweep) -> Table:
    """Tabulate each variant's differences from the baseline with their 95% confidence intervals."""
    if not (differences := compare_with_baseline(sweep)):
        raise InputError("There are no two finished variants to compare.")
    columns = [
        VARIANT_COLUMN,
        Column("score", "Score", lambda record: sweep.headings[record["score"]]),
        Column("difference", "Difference", partial(_format_signed, key="difference")),
        Column("low", "95% interval", _format_limits),
        Column("method", "Method"),
        Column("verdict", "Verdict"),
    ]
    records = [_to_record(sweep, difference) for difference in differences]
    notes = _describe_methods(sweep, differences)
    return Table("differences", f"Differences from {sweep.baseline}", records, columns, notes, sweep.context)


def _to_record(sweep: Sweep, difference: Difference) -> Record:
    return {
        "variant": difference.variant,
        "baseline": sweep.baseline,
        "score": difference.metric,
        **difference.interval._asdict(),
        "method": difference.method,
        "verdict": str(difference.verdict),
    }


def _format_signed(record: Record, key: str) -> str:
    return format_number(record[key], f"+{_get_format_spec(record['score'])}")


def _format_limits(record: Record) -> str:
    low = _format_signed(record, "low")
    return low if pd.isna(record["low"]) else f"{low} to {_format_signed(record, 'high')}"


def _describe_methods(sweep: Sweep, differences: list[Difference]) -> list[str]:
    notes = ["A difference is within noise if its interval contains 0. Intervals are not corrected for multiplicity."]
    if any(difference.metric in SIZE_ERROR_METRICS for difference in differences):
        notes.append("Errors differ by percentage points.")
    if any(difference.split_count > 1 for difference in differences):
        notes.append("Over splits, the interval is Student's t.")
    if any(difference.split_count == 1 and not difference.interval_error for difference in differences):
        notes.append(
            "A bootstrap resamples groups of near-duplicate test images. It includes the variance between training "
            "seeds only where a variant has several runs."
        )
    if any(difference.verdict is Verdict.TOO_FEW_GROUPS for difference in differences):
        notes.append(f"A verdict requires {MIN_VERDICT_GROUP_COUNT} independent test images.")
    if any(difference.verdict is Verdict.TOO_FEW_SEEDS for difference in differences):
        notes.append("A verdict of better or worse requires at least two seeds or splits of each variant.")
    if not all(difference.is_paired for difference in differences):
        notes.append(
            "Variants that were scored on different test images cannot be paired, so their variances are added."
        )
    box_types = {get_flat_config(run)["model.oriented"] for run in sweep.finished_trained_runs}
    external_runs = [run for name, runs in sweep.finished.items() if name not in sweep.trained_variants for run in runs]
    box_types |= {sweep.prediction_cache.score_images(run)[0].oriented for run in external_runs}
    if len(box_types) > 1:
        notes.append("Axis-aligned boxes are scored against axis-aligned labels, so their AP is of another task.")
    causes = dict.fromkeys(difference.interval_error for difference in differences if difference.interval_error)
    return notes + [f"No interval: {cause}" for cause in causes]


def describe_findings(sweep: Sweep) -> list[str]:
    """Return a tuning sweep's best variant, and one sentence per variant on its differences in mAP and size error."""
    if sweep.status == SMOKE_TEST_STATUS or not sweep.finished:
        return []
    conclusions = {
        Verdict.BETTER: "({}) is better, beyond noise",
        Verdict.WORSE: "({}) is worse, beyond noise",
        Verdict.NOT_SIGNIFICANT: "({}) is within noise",
        Verdict.TOO_FEW_GROUPS: "({}) has too few test images for a verdict",
        Verdict.TOO_FEW_SEEDS: "({}) has too few seeds for a verdict",
        Verdict.NO_INTERVAL: "has no interval",
    }
    phrases = defaultdict(list)
    for difference in compare_with_baseline(sweep):
        if difference.metric in (*MAP_METRICS, *SIZE_ERROR_METRICS):
            record = _to_record(sweep, difference)
            conclusion = conclusions[difference.verdict].format(_format_limits(record))
            phrases[difference.variant].append(
                f"{sweep.headings[difference.metric]} {_format_signed(record, 'difference')} {conclusion}"
            )
    findings = [f"{name}, against {sweep.baseline}: {'; '.join(texts)}." for name, texts in phrases.items()]
    if sweep.is_tuning:
        best = sweep.rank_variants()[0]
        value = format_number(sweep.means[best].get(RANKING_METRIC))
        findings.insert(0, f"Best on validation: {best}, with mAP50-95 {value}. Do not choose by the test scores.")
    return findings
