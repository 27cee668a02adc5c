import json

import pytest

from shipdet.config import compose_config, list_model_names
from shipdet.data.harbours.dataset import write_synthetic_dataset
from shipdet.runs.directory import Run

MODEL_OPTIONS = [f"model={name}" for name in list_model_names()]
MODEL_OPTIONS.append("model=yolov8n_obb model.head.angle=cos_sin model.loss.box=iou_kld")
MODEL_OPTIONS.append("model=yolo_lfvm neck=deformable")
SMALL_BUDGET = "budget.image_size=128 budget.epochs=200 budget.learning_rate=0.001"
# Trained on one constant batch, a deep network overfits to that batch's normalization statistics.
DEEP_MODEL_OVERRIDES = f"{SMALL_BUDGET} budget.learning_rate=0.002 optim.final_rate=0 budget.batch_size=4"
RCNN_OVERRIDES = f"{SMALL_BUDGET} +model.head.rpn_post_nms_top_n_train=100 model.head.box_batch_size_per_image"
OVERRIDES_BY_MODEL = {
    "faster_rcnn": f"{RCNN_OVERRIDES}=32",
    "mask_rcnn": f"{RCNN_OVERRIDES}=16",
    "ssd": f"{SMALL_BUDGET} model.backbone.input_size_px=128",
}
OVERRIDES_BY_MODEL |= dict.fromkeys(["yolov3", "yolov5"], DEEP_MODEL_OVERRIDES)
# Without skip connections, yolov7 cannot localize ships 3 px high, which occur at an input size of 128 px.
OVERRIDES_BY_MODEL["yolov7"] = "budget.image_size=192 budget.epochs=400 budget.learning_rate=0.002 optim.final_rate=0"


@pytest.mark.slow
@pytest.mark.parametrize("options", MODEL_OPTIONS)
def test_every_model_overfits_eight_images(run_module, tmp_path, options):
    data_root = tmp_path / "data"
    write_synthetic_dataset(
        data_root, from_above=compose_config(*options.split()).model.oriented is not False, count=10, seed=0
    )
    split_directory = data_root / "ImageSets/Main"
    split_directory.mkdir(parents=True)
    for split, indices in {"train": range(8), "val": [8], "test": [9]}.items():
        (split_directory / f"{split}.txt").write_text("\n".join(f"{index:05d}" for index in indices))
    budget = ["budget.epochs=300", "budget.image_size=256", "budget.learning_rate=0.005", "budget.validations=1"]
    budget += [*OVERRIDES_BY_MODEL.get(options.removeprefix("model="), "").split(), "launch.save_every=100"]
    arguments = [*options.split(), *budget, "data=folder", f"data.root={data_root}", "augment=none", "logger=csv"]
    run_module("train", *arguments, "hydra.run.dir=out", cwd=tmp_path)
    run_module("evaluate", "run=out", "split=train", cwd=tmp_path)
    (scores_path,) = Run.find_finished(tmp_path / "out").directory.glob("evaluations/*/scores.json")
    record = json.loads(scores_path.read_text())
    assert record["images"] == 8
    assert record["scores"]["mAP50"] >= 0.95
