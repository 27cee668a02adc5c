"""Measure Keel's training time to the mAP50-95 that Ultralytics reaches in 30 minutes. Use an idle machine."""

import json
import math
from typing import Any

from harness import BASELINE_MINUTES, MACHINE_DESCRIPTION, RESULTS_DIRECTORY, BenchmarkContext, parse_benchmark_contexts
from matplotlib.figure import Figure

from shipdet.utils.files import write_json
from shipdet.utils.logging import print_table

VIEW_BUDGETS = [1000 * 2**step for step in range(8)]  # each budget is a separate run with a full schedule
INITIALIZATION_OVERRIDES = {"Keel": [], "Keel, random start": ["model.backbone.pretrained=false"]}

Curve = list[dict[str, Any]]


def compute_baseline_curve(context: BenchmarkContext, baseline: str) -> Curve:
    directory = context.train_baseline(baseline)
    times_s = json.loads((directory / "training.json").read_text())["seconds"]
    return [
        {"seconds": seconds, **context.score_predictions(directory / f"labels{index}")}
        for index, seconds in enumerate(times_s)
    ]


def compute_keel_curve(context: BenchmarkContext, overrides: list[str], target_map: float) -> Curve:
    """Double `budget.views` until a run reaches `target_map` or exceeds the baseline's training time.

    The last doubling is then bisected once. The curve ends at the shortest run that reaches `target_map`, if any does.
    """

    def measure_budget(view_count: int) -> dict[str, Any]:
        run = context.train_keel(f"budget.views={view_count}", *overrides)
        scores = context.score_predictions(run.directory / "labels")
        return {"seconds": run.result["train_seconds"], "views": view_count, **scores}

    curve = []
    for view_count in VIEW_BUDGETS:
        curve.append(measure_budget(view_count))
        if curve[-1]["mAP50_95"] >= target_map or curve[-1]["seconds"] > 60 * BASELINE_MINUTES:
            break
    if len(curve) == 1 or curve[-1]["mAP50_95"] < target_map:
        return curve
    *shorter_runs, passing_run = curve
    midpoint = measure_budget(round(passing_run["views"] / math.sqrt(2)))
    return [*shorter_runs, midpoint] if midpoint["mAP50_95"] >= target_map else [*shorter_runs, midpoint, passing_run]


def compare_time_to_accuracy(context: BenchmarkContext) -> dict[str, Any]:
    curves = {baseline: compute_baseline_curve(context, baseline) for baseline in context.peers}
    target_map = max(point["mAP50_95"] for curve in curves.values() for point in curve)
    curves |= {
        name: compute_keel_curve(context, overrides, target_map) for name, overrides in INITIALIZATION_OVERRIDES.items()
    }
    points_at_target = {
        name: curves[name][-1] for name in INITIALIZATION_OVERRIDES if curves[name][-1]["mAP50_95"] >= target_map
    }
    speedups = {name: 60 * BASELINE_MINUTES / point["seconds"] for name, point in points_at_target.items()}
    return {"machine": MACHINE_DESCRIPTION, "goal": target_map, "times_sooner": speedups, "curves": curves}


def plot_curves() -> None:
    paths = sorted(RESULTS_DIRECTORY.glob("learning-*.json"))
    figure = Figure((4.5 * len(paths), 3.4), layout="constrained")
    for axes, path in zip(figure.subplots(1, len(paths), squeeze=False)[0], paths, strict=True):
        result = json.loads(path.read_text())
        for name, curve in result["curves"].items():
            minutes, scores = [point["seconds"] / 60 for point in curve], [point["mAP50_95"] for point in curve]
            axes.plot(minutes, scores, "o-" if name in INITIALIZATION_OVERRIDES else "s--", label=name)
        axes.axhline(result["goal"], color="grey", linewidth=0.6)
        axes.set(title=path.stem.removeprefix("learning-"), xlabel="minutes on one core", ylabel="test mAP50-95")
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.legend(frameon=False)
    figure.savefig(RESULTS_DIRECTORY / "learning.png", dpi=110)


if __name__ == "__main__":
    for context in parse_benchmark_contexts(__doc__):
        result = compare_time_to_accuracy(context)
        write_json(RESULTS_DIRECTORY / f"learning-{context.name}.json", result)
        print_table(
            [
                {
                    context.name: name,
                    "seconds": f"{curve[-1]['seconds']:.0f}",
                    "mAP50_95": f"{curve[-1]['mAP50_95']:.3f}",
                    "times sooner": f"{result['times_sooner'][name]:.1f}" if name in result["times_sooner"] else "",
                }
                for name, curve in result["curves"].items()
            ]
        )
    plot_curves()
