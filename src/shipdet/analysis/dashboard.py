"""A predefined W&B workspace. To add it to a project: python -m shipdet.analysis.dashboard ENTITY [PROJECT]"""

from typing import Annotated

import typer
import wandb
import wandb_workspaces.reports.v2 as panel
from wandb_workspaces.workspaces import Metric, RunsetSettings, Section, Workspace, WorkspaceSettings

from shipdet.analysis.runs.metrics import DETECTION_METRICS, MAP_METRICS, METRIC_HEADINGS, SIZE_ERROR_METRICS
from shipdet.analysis.wandb_summary import SUMMARY_TABLE_KEY, WANDB_SECTION
from shipdet.errors import InputError
from shipdet.utils.logging import console, exit_on_input_error

CHART_NAMES = ["intervals", "speed", "cost", "setting", "precision-recall", "confusion", "training"]
ERROR_TABLE_NAMES = ["size-ap", "error-types", "worst", "images", "boxes"]


def build_workspace(entity: str, project: str) -> Workspace:
    """Build the workspace. Runs are grouped by sweep, then by model, so each curve is a model's mean over splits."""

    def make_media_panel(key: str) -> panel.MediaBrowser:
        return panel.MediaBrowser(title=key, media_keys=[key], num_columns=1)

    def make_line_plot(key: str) -> panel.LinePlot:
        return panel.LinePlot(title=key, x="epoch", y=[key])

    def make_test_metric(metric: str) -> panel.SummaryMetric:
        return panel.SummaryMetric(f"test/{metric}")

    sections: dict[str, list] = {
        "Sweep": [
            panel.WeavePanelSummaryTable(table_name=SUMMARY_TABLE_KEY),
            *(make_media_panel(f"{WANDB_SECTION}/{name}") for name in CHART_NAMES),
        ],
        "Errors": [panel.WeavePanelSummaryTable(table_name=f"{WANDB_SECTION}/{name}") for name in ERROR_TABLE_NAMES],
        "Test": [
            *(
                panel.BarPlot(title=METRIC_HEADINGS[metric], metrics=[make_test_metric(metric)])
                for metric in (*MAP_METRICS, *SIZE_ERROR_METRICS)
            ),
            panel.ScatterPlot(
                title="Accuracy against speed", x=panel.SummaryMetric("fps"), y=make_test_metric("mAP50_95")
            ),
            make_media_panel("test/predictions"),
        ],
        "Validation": [make_line_plot(f"val/{metric}") for metric in DETECTION_METRICS],
        "Losses": [
            panel.LinePlot(title=f"{stage} losses", x="epoch", metric_regex=f"^{stage}/.*loss$")
            for stage in ("train", "val")
        ],
    }
    return Workspace(
        entity=entity,
        project=project,
        name="shipdet",
        sections=[Section(name=name, panels=panels, is_open=True) for name, panels in sections.items()],
        settings=WorkspaceSettings(x_axis="epoch", max_runs=30),
        runset_settings=RunsetSettings(groupby=[Metric("Group"), Metric("JobType")]),
    )


def main(
    entity: Annotated[str, typer.Argument(help="Your W&B user or team.")],
    project: Annotated[str, typer.Argument(help="As in logger.wandb.project.")] = "shipdet",
) -> None:
    """Save shipdet's dashboard as a new view of a W&B project. It needs `wandb login`."""
    with exit_on_input_error():
        try:
            console.print(build_workspace(entity, project).save().url)
        except wandb.Error as error:
            raise InputError(f"W&B did not save the dashboard: {error}") from error


if __name__ == "__main__":
    typer.run(main)
