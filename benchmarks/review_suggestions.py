"""Score the review page's class suggestions on generated harbors, with and without the appearance embedding.

Each trial gives a few random vessels of each class their true class, and scores the suggestions for the others. Boxes
have the pretrained model's size errors.
"""

import argparse
from dataclasses import replace

import numpy as np
import simplejpeg
from harness import RESULTS_DIRECTORY

from shipdet.data.harbours.overhead import CLASS_NAMES, render_overhead_scene
from shipdet.geometry.boxes import Array, to_corners
from shipdet.register.records import VesselRecord
from shipdet.review.embeddings import compute_embedding
from shipdet.review.suggestions import suggest_classes
from shipdet.survey.measurement.observations import encode_thumbnail
from shipdet.utils.files import write_json
from shipdet.utils.logging import print_table

SCENE_COUNT = 20
TRIAL_COUNT = 50
EXAMPLE_COUNTS = (2, 5)  # of each class
SIZE_ERROR_STD = (0.06, 0.1)  # of the length and the beam, relative


def generate_vessels(rng: np.random.Generator) -> tuple[list[VesselRecord], dict[int, Array]]:
    """Return the vessels of `SCENE_COUNT` scenes with their true classes, and their embeddings by id."""
    records = []
    embeddings = {}
    for scene in (render_overhead_scene(rng) for _ in range(SCENE_COUNT)):
        for vessel in scene.vessels:
            box = vessel.box * (1, 1, *rng.lognormal(0, SIZE_ERROR_STD), 1)
            corners = to_corners(box[None])[0]
            thumbnail = simplejpeg.decode_jpeg(encode_thumbnail(scene.image, corners))
            embeddings[len(records)] = compute_embedding(thumbnail, box[3] / box[2])
            box[:4] *= vessel.length_m / vessel.box[2]
            fields = {"class_name": CLASS_NAMES[vessel.label], "box": tuple(box), "outline": corners.tolist()}
            records.append(VesselRecord(id=len(records), **fields))
    return records, embeddings


def score_suggestions(records: list[VesselRecord], embeddings: dict[int, Array], example_count: int) -> dict:
    """Return the fractions of the unreviewed vessels that get a correct suggestion, a wrong one and none."""
    rng = np.random.default_rng(0)
    class_ids = [[record.id for record in records if record.class_name == name] for name in CLASS_NAMES]
    unclassified_records = [replace(record, class_name="ship") for record in records]
    are_correct = []
    for _ in range(TRIAL_COUNT):
        trial_records = list(unclassified_records)
        for vessel_id in np.ravel([rng.choice(ids, example_count, replace=False) for ids in class_ids]):
            trial_records[vessel_id] = replace(records[vessel_id], corrected="class")
        suggestions = suggest_classes(trial_records, ["ship"], lambda: embeddings)
        are_correct += [name == records[vessel_id].class_name for vessel_id, name in suggestions.items()]
    count = TRIAL_COUNT * (len(records) - example_count * len(CLASS_NAMES))
    counts = {"correct": sum(are_correct), "wrong": are_correct.count(False), "none": count - len(are_correct)}
    return {name: round(value / count, 3) for name, value in counts.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    records, embeddings = generate_vessels(np.random.default_rng(parser.parse_args().seed))
    rows = [
        {"features": name, "examples": count, **score_suggestions(records, features, count)}
        for count in EXAMPLE_COUNTS
        for name, features in {"size": {}, "size and embedding": embeddings}.items()
    ]
    write_json(RESULTS_DIRECTORY / "review-suggestions.json", {"vessels": len(records), "rows": rows})
    print_table(rows)
