"""Charts that require only the run directories."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from shipdet.analysis.comparison import compare_with_baseline
from shipdet.analysis.exhibits.chart import Chart, add_legend, add_subplots, get_line_style
from shipdet.analysis.runs.metrics import DETECTION_METRICS, MAP_METRICS, METRIC_HEADINGS, SIZE_ERROR_METRICS
from shipdet.analysis.runs.published_results import MILLION
from shipdet.analysis.runs.training_logs import read_metrics_log
from shipdet.analysis.sweep import Sweep
from shipdet.errors import InputError

MAX_MARKER_COUNT = 15  # a curve with more points is drawn without markers


def training_curves(sweep: Sweep) -> Chart:
    """Plot the logged loss terms and validation metrics by epoch, as in YOLOSeaShip's Figure 5."""
    logs = {
        name: pd.concat(map(read_metrics_log, runs)).groupby(level=0).mean()
        for name, runs in sweep.require_finished(trained_only=True).items()
    }
    logged_keys = dict.fromkeys(column for log in logs.values() for column in log)
    loss_terms = [
        column.removeprefix("train/")
        for column in logged_keys
        if column.startswith("train/") and column.endswith("loss")
    ]
    loss_terms = sorted(loss_terms, key=lambda term: term != "loss")
    if not (plotted_keys := loss_terms + [metric for metric in DETECTION_METRICS if f"val/{metric}" in logged_keys]):
        raise InputError("The run directories have no logs.")

    def draw_chart(figure: Figure) -> None:
        for axes, term in zip(add_subplots(figure, len(plotted_keys), 4, 1.6), plotted_keys, strict=True):
            for index, log in enumerate(logs.values()):
                for stage in ("train", "val"):
                    if len(curve := log.get(f"{stage}/{term}", pd.Series()).dropna()):
                        line_style = "--" if stage == "val" and term in loss_terms else "-"
                        marker_size = 2.5 if len(curve) <= MAX_MARKER_COUNT else 0
                        axes.plot(
                            curve.index, curve, line_style, markersize=marker_size, linewidth=1, **get_line_style(index)
                        )
            axes.set(title=METRIC_HEADINGS.get(term, term.replace("_", " ").capitalize()), xlabel="Epoch")
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        add_legend(figure, logs)

    note = (
        "Means over each variant's runs. Scores and dashed losses are on the validation images. Different loss "
        "functions cannot be compared. If a score still rises at the end, the budget limited it."
    )
    return Chart("training", "Training curves", note, draw_chart, sweep.context.warning)


def _plot_against_cost(axes: Axes, sweep: Sweep, metric: str, costs: Mapping[str, float], cost_label: str) -> None:
    for index, (name, cost) in enumerate(costs.items()):
        means = sweep.means[name]
        axes.errorbar(cost, means[metric], means.get(f"{metric}_std"), markersize=6, capsize=2, **get_line_style(index))
    axes.set(xlabel=cost_label, ylabel=METRIC_HEADINGS[metric])
    axes.set_xlim(0, 1.1 * np.nanmax(list(costs.values())))


def plot_accuracy_vs_speed(sweep: Sweep) -> Chart:
    """Plot each variant's test mAP against its frames per second."""
    speeds = {name: sweep.means[name].get("fps", np.nan) for name in sweep.require_finished(trained_only=True)}
    if np.isnan(list(speeds.values())).all():
        raise InputError("No run has measured its FPS.")

    def draw_chart(figure: Figure) -> None:
        for axes, metric in zip(add_subplots(figure, 2, 2, 2.3), MAP_METRICS, strict=True):
            _plot_against_cost(axes, sweep, metric, speeds, "Frames per second")
        add_legend(figure, speeds)

    note = "Test scores, with bars of one standard deviation over the runs. Up and to the right is better."
    return Chart("speed", "Accuracy against speed", note, draw_chart, sweep.context.warning)


def plot_accuracy_vs_cost(sweep: Sweep) -> Chart:
    """Plot each variant's test mAP50-95 against its parameter count and its GFLOPs."""
    names = list(sweep.require_finished(trained_only=True))
    costs_by_label = {
        "Parameters (M)": {name: sweep.means[name]["parameters"] / MILLION for name in names},
        "GFLOPs at 640×640": {name: sweep.means[name]["gflops"] for name in names},
    }

    def draw_chart(figure: Figure) -> None:
        for axes, (label, costs) in zip(add_subplots(figure, 2, 2, 2.3), costs_by_label.items(), strict=True):
            _plot_against_cost(axes, sweep, "mAP50_95", costs, label)
        add_legend(figure, names)

    note = "Test scores, with bars of one standard deviation over the runs. Up and to the left is better."
    return Chart("cost", "Accuracy against cost", note, draw_chart, sweep.context.warning)


def find_swept_parameter(sweep: Sweep) -> str | None:
    """Return the config key if the variants differ in exactly one numeric parameter, and otherwise None."""
    variant_configs = [config for name, config in sweep.variant_configs.items() if name in sweep.finished]
    keys = {key for config in variant_configs for key in config.varied_keys}
    if len(keys) != 1 or len({config.settings["model.name"] for config in variant_configs}) > 1:
        return None
    values = {
        config.settings.get(key)
        for config in variant_configs
        for key in keys
        if type(config.settings.get(key)) in (int, float)
    }
    return keys.pop() if len(values) == len(variant_configs) > 1 else None


def plot_metrics_by_parameter(sweep: Sweep) -> Chart:
    """Plot the validation and test metrics against the swept numeric parameter, as in YOLOSeaShip's Figure 8."""
    if not (key := find_swept_parameter(sweep)):
        raise InputError("The variants do not differ in one number alone.")
    values = {name: sweep.variant_configs[name].settings[key] for name in sweep.rank_variants()}
    best_value = next(iter(values.values()))
    names = sorted(values, key=values.__getitem__)
    x_values = [values[name] for name in names]
    published_rows = sweep.published_table.rows
    metrics = [*MAP_METRICS, "precision", "recall"]

    def draw_chart(figure: Figure) -> None:
        for axes, metric in zip(add_subplots(figure, len(metrics), 2, 1.8), metrics, strict=True):
            for index, column in enumerate([f"val_{metric}", metric]):
                means = [sweep.means[name].get(column, np.nan) for name in names]
                stds = [sweep.means[name].get(f"{column}_std", 0) for name in names]
                axes.errorbar(x_values, means, stds, capsize=2, **get_line_style(index))
            published = [published_rows.get(name, {}).get(metric, np.nan) for name in names]
            axes.plot(x_values, published, linestyle="", **get_line_style(2))
            axes.axvline(best_value, color="gray", linewidth=0.8, linestyle=":")
            axes.set(xlabel=key, ylabel=METRIC_HEADINGS[metric])
        add_legend(figure, ["validation", "test", "paper"] if published_rows else ["validation", "test"])

    note = "Bars are one standard deviation over the runs. The dotted line marks the best validation mAP50-95."
    if published_rows:
        note += f" Paper: {sweep.published_table.source}."
    return Chart("setting", f"Scores against {key}", note, draw_chart, sweep.context.warning)


def plot_differences(sweep: Sweep) -> Chart:
    """Plot each variant's differences from the baseline with their 95% confidence intervals."""
    comparisons = [
        comparison
        for comparison in compare_with_baseline(sweep)
        if comparison.metric in (*MAP_METRICS, *SIZE_ERROR_METRICS)
    ]
    if not comparisons:
        raise InputError("There are no two finished variants to compare.")
    names = list(dict.fromkeys(comparison.variant for comparison in comparisons))
    metrics = list(dict.fromkeys(comparison.metric for comparison in comparisons))

    def draw_chart(figure: Figure) -> None:
        for index, axes in enumerate(add_subplots(figure, len(metrics), 2, 0.25 * len(names) + 0.6)):
            for comparison in (comparison for comparison in comparisons if comparison.metric == metrics[index]):
                estimate, _, high = comparison.interval
                style = get_line_style(list(sweep.finished).index(comparison.variant))
                axes.errorbar(estimate, names.index(comparison.variant), xerr=high - estimate, capsize=2, **style)
            axes.axvline(0, color="gray", linewidth=0.8)
            axes.set_yticks(range(len(names)), [""] * len(names) if index % 2 else names)
            axes.set(xlabel=f"Difference in {METRIC_HEADINGS[metrics[index]]}", ylim=(len(names) - 0.5, -0.5))
            axes.xaxis.set_major_locator(MaxNLocator(5))

    note = "With 95% intervals. The table of differences has the verdicts."
    return Chart("intervals", f"Differences from {sweep.baseline}", note, draw_chart, sweep.context.warning)
