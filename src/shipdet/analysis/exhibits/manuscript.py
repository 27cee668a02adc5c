"""One table of scores and costs, formatted for a paper."""

from collections.abc import Mapping
from typing import Any

from shipdet.analysis.exhibits.score_tables import WITHHELD_NOTE, describe_speed_measurement, select_scores
from shipdet.analysis.exhibits.table import CHECK_MARK, Column, Table
from shipdet.analysis.runs.metrics import SIZE_ERROR_METRICS
from shipdet.analysis.runs.published_results import MILLION
from shipdet.analysis.sweep import SMOKE_TEST_STATUS, Sweep

DISPLAY_NAMES = {
    "faster_rcnn": "Faster R-CNN",
    "keel": "Keel",
    "mask_rcnn": "Mask R-CNN",
    "ssd": "SSD",
    "yolo11n_obb": "YOLO11n-OBB",
    "yolo_lfvm": "YOLO-LFVM",
    "yoloseaship": "YOLOSeaShip",
    "yolov10n_obb": "YOLOv10n-OBB",
    "yolov3": "YOLOv3",
    "yolov5": "YOLOv5",
    "yolov6n_obb": "YOLOv6n-OBB",
    "yolov7": "YOLOv7",
    "yolov7_tiny": "YOLOv7-tiny",
    "yolov7_tiny_pconv": "YOLOv7-tiny + PConv",
    "yolov8n_obb": "YOLOv8n-OBB",
    "yolov8n_obb_mnv3": "YOLOv8n-OBB + MobileNetV3",
    "yolov8n_obb_mnv3_akconv": "YOLOv8n-OBB + MobileNetV3 + AKConv",
}
MAX_COMPONENT_COUNT = 6  # with more, the sweep compares architectures and is not an ablation


def get_display_names(sweep: Sweep) -> dict[str, str]:
    """Return a unique name for each variant: the model's published name, and its varied settings in parentheses."""
    names = {variant: variant for variant in sweep.variants}
    for variant, config in sweep.variant_configs.items():
        model_name = config.settings["model.name"]
        settings = variant.removeprefix(model_name).strip()
        names[variant] = DISPLAY_NAMES.get(model_name, model_name) + (f" ({settings})" if settings else "")
    return names if len(set(names.values())) == len(names) else {variant: variant for variant in names}


def _list_components(settings: Mapping[str, Any]) -> list[str]:
    """Return the class names in a model's config."""
    targets = [value for key, value in settings.items() if key.startswith("model.") and key.endswith("._target_")]
    return [target.rpartition(".")[2] for target in targets]


def find_ablated_components(sweep: Sweep) -> dict[str, set[str]]:
    """Map each class that a variant adds to the first variant's model to the variants that have it."""
    components = {variant: _list_components(config.settings) for variant, config in sweep.variant_configs.items()}
    base_components = next(iter(components.values()))
    added = dict.fromkeys(name for names in components.values() for name in names if name not in base_components)
    if len(added) > MAX_COMPONENT_COUNT:
        return {}
    return {name: {variant for variant, names in components.items() if name in names} for name in added}


def tabulate_manuscript_results(sweep: Sweep) -> Table:
    """Tabulate components, scores in percent, parameters, GFLOPs and FPS, with the best values in bold."""
    display_names = get_display_names(sweep)
    components = find_ablated_components(sweep)
    records = []
    for variant in sweep.require_finished():
        means = sweep.means[variant]
        record: dict[str, Any] = {"variant": variant, "display_name": display_names[variant]}
        record |= {f"has_{name}": CHECK_MARK if variant in variants else "" for name, variants in components.items()}
        scores = select_scores(sweep, variant, sweep.headings)
        record |= {key: None if value is None else 100 * value for key, value in scores.items()}
        record["parameters_m"] = means["parameters"] / MILLION if "parameters" in means else None
        records.append(record | {"gflops": means.get("gflops"), "fps": means.get("fps")})
    columns = [
        Column("display_name", "Model"),
        *(Column(f"has_{name}", name) for name in components),
        *(
            Column(key, f"{heading} (%)", ".1f", min if key in SIZE_ERROR_METRICS else max)
            for key, heading in sweep.headings.items()
        ),
        Column("parameters_m", "Parameters (M)", ".2f", min),
        Column("gflops", "GFLOPs", ".1f", min),
        Column("fps", "FPS", ".1f", max),
    ]
    score_note = "Test scores, as mean ± standard deviation over the runs. The best value of each column is in bold."
    notes = [WITHHELD_NOTE if sweep.status == SMOKE_TEST_STATUS else score_note, describe_speed_measurement(sweep)]
    return Table("manuscript", "Accuracy and cost", records, columns, notes, sweep.context)
