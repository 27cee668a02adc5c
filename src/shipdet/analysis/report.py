"""`shipdet report` for a sweep: a self-contained HTML page, and a file for each table and figure."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from shipdet.analysis.exhibits import (
    data_tables,
    error_tables,
    image_grids,
    manuscript,
    prediction_charts,
    score_tables,
    sweep_charts,
)
from shipdet.analysis.exhibits.chart import Chart, ImageGrid
from shipdet.analysis.exhibits.table import Table
from shipdet.analysis.report_manifest import stage_report_files
from shipdet.analysis.sweep import REDUCED_BUDGET_STATUS, SMOKE_TEST_STATUS, Sweep
from shipdet.errors import InputError
from shipdet.utils.logging import track_progress
from shipdet.visualization.html import write_html_page

Exhibit = Table | Chart | ImageGrid

REPORT_FILENAME = "report.html"
STATUS_WARNINGS = {
    SMOKE_TEST_STATUS: "This is a smoke test, which only checks that the command runs. "
    "None of its scores is a result. Its parameters, GFLOPs and FPS are measured.",
    REDUCED_BUDGET_STATUS: "These models were not trained at full budget, "
    "so their scores do not compare with the papers'.",
}


class ReportSection(NamedTuple):
    """One exhibit of a report."""

    description: str  # used in the message when the exhibit is omitted
    build: Callable[[Sweep], Exhibit]
    exhibit_type: type
    is_applicable: Callable[[Sweep], object] = bool


def _has_multiple_variants(sweep: Sweep) -> bool:
    return len(sweep.variants) > 1


ERROR_ANALYSIS_SECTIONS = (
    ReportSection("AP by size", error_tables.tabulate_range_metrics, Table),
    ReportSection("error types", error_tables.tabulate_error_types, Table),
    ReportSection("errors by image", error_tables.tabulate_images, Table),
    ReportSection("the list of boxes", error_tables.tabulate_boxes, Table),
    ReportSection("the list of worst images", error_tables.tabulate_worst_images, Table),
    ReportSection("the worst images", image_grids.draw_worst_images, ImageGrid),
    ReportSection("activation maps", image_grids.draw_activation_maps, ImageGrid, image_grids.find_activation_maps),
)
SECTIONS = (
    ReportSection("validation scores", score_tables.tabulate_validation_metrics, Table, lambda sweep: sweep.is_tuning),
    ReportSection("scores", score_tables.tabulate_test_metrics, Table),
    ReportSection("size and speed", score_tables.tabulate_costs, Table),
    ReportSection("the manuscript table", manuscript.tabulate_manuscript_results, Table),
    ReportSection("differences", score_tables.difference_table, Table, _has_multiple_variants),
    ReportSection("the chart of differences", sweep_charts.plot_differences, Chart, _has_multiple_variants),
    ReportSection(
        "scores against the setting", sweep_charts.plot_metrics_by_parameter, Chart, sweep_charts.find_swept_parameter
    ),
    ReportSection("accuracy against speed", sweep_charts.plot_accuracy_vs_speed, Chart),
    ReportSection("accuracy against cost", sweep_charts.plot_accuracy_vs_cost, Chart),
    ReportSection("leakage", data_tables.tabulate_leakage, Table),
    ReportSection("scores by class", score_tables.tabulate_class_metrics, Table),
    ReportSection("precision against recall", prediction_charts.plot_precision_recall, Chart),
    ReportSection("the confusion matrix", prediction_charts.plot_confusion_matrix, Chart),
    ReportSection("training curves", sweep_charts.training_curves, Chart),
    ReportSection("labels beside detections", image_grids.draw_detection_grid, ImageGrid),
    ReportSection("the variants side by side", image_grids.draw_variant_comparison, ImageGrid, _has_multiple_variants),
    *ERROR_ANALYSIS_SECTIONS,
    ReportSection("counts", data_tables.tabulate_split_counts, Table),
    ReportSection("augmented samples", image_grids.draw_sweep_augmentations, ImageGrid),
)


def list_report_sections(sweep: Sweep) -> list[ReportSection]:
    """Return the sections that apply to `sweep`, in order."""
    return [section for section in SECTIONS if section.is_applicable(sweep)]


def build_exhibits(sweep: Sweep, sections: Sequence[ReportSection]) -> tuple[list[Exhibit], list[str]]:
    """Return the exhibits of `sections`, and one message per cause for those that cannot be built."""
    exhibits = []
    omitted_by_cause = defaultdict(list)
    for section in track_progress(sections, sweep.title, len(sections)):
        try:
            exhibits.append(section.build(sweep))
        except InputError as error:
            omitted_by_cause[str(error)].append(section.description)
    return exhibits, [f"Omitted: {', '.join(names)}. {cause}" for cause, names in omitted_by_cause.items()]


def write_report(sweeps: Sequence[Sweep], output_directory: Path, include_images: bool = True) -> list[str]:
    """Write `report.html`, `tables/` and `figures/` to `output_directory`. Return the messages for the user."""
    page_sections = []
    messages: list[str] = []
    with stage_report_files(output_directory) as staging_directory:
        for sweep_number, sweep in enumerate(sweeps, 1):
            sections = [
                section
                for section in list_report_sections(sweep)
                if include_images or section.exhibit_type is not ImageGrid
            ]
            exhibits, omission_notes = build_exhibits(sweep, sections)
            label = ""
            if len(sweeps) > 1:
                label = re.sub(
                    r"[^\w-]+", "_", f"{sweep_number}-{sweep.config['data.name']}-{sweep.config['budget.name']}"
                )
            for exhibit in exhibits:
                if isinstance(exhibit, Table):
                    exhibit.save(staging_directory / "tables" / label, f"{sweep.config['name']} {label}")
                else:
                    exhibit.save(staging_directory / "figures" / label)
            findings = score_tables.describe_findings(sweep)
            notes = [*sweep.notes, *sweep.unfinished_messages, *omission_notes]
            warning = STATUS_WARNINGS.get(sweep.status, "")
            page_sections.append(
                {"title": sweep.title, "warning": warning, "findings": findings, "notes": notes, "exhibits": exhibits}
            )
            messages += filter(None, [sweep.title, warning, *findings, *notes])
        write_html_page(
            staging_directory / REPORT_FILENAME,
            Path(__file__).with_name("report.html.j2"),
            sections=page_sections,
            name=sweeps[0].config["name"],
        )
    return messages
