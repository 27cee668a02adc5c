"""Compare fine-tuning on 50 labeled images of new classes from a pretrained model and from ImageNet weights.

The images are synthetic, because each real dataset is in a pretrained model's training data.
"""

from harness import BENCHMARK_CACHE_DIRECTORY, MACHINE_DESCRIPTION, RESULTS_DIRECTORY, train_cached_run

from shipdet.utils.files import write_json
from shipdet.utils.logging import print_table

# The splits have 50, 20 and 100 images.
BASE_OVERRIDES = ["data=demo", "data.images=170", "data.fractions=[0.294,0.118,0.588]", "budget.views=2500"]

if __name__ == "__main__":
    rows = []
    for model_name, oriented in {"overhead": True, "shore": False}.items():
        for start_weights in (model_name, "null"):
            run = train_cached_run(
                BENCHMARK_CACHE_DIRECTORY / "fine-tuning",
                *BASE_OVERRIDES,
                f"model.oriented={oriented}",
                f"start={start_weights}",
            )
            metrics = {key: round(run.result["test"][key], 3) for key in ("mAP50", "mAP50_95")}
            setting = {
                "view": model_name,
                "start": start_weights.replace("null", "ImageNet"),
                "images": len(run.splits["train"]),
            }
            rows.append(setting | {"seconds": round(run.result["train_seconds"])} | metrics)
    write_json(RESULTS_DIRECTORY / "fine-tuning.json", {"machine": MACHINE_DESCRIPTION, "rows": rows})
    print_table(rows)
