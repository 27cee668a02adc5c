"""Tests of the values in a sweep's report, without rendering."""

import json
import os
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy import stats

from shipdet.analysis.comparison import compare_with_baseline
from shipdet.analysis.exhibits import data_tables, error_tables, manuscript, score_tables
from shipdet.analysis.exhibits.prediction_charts import compute_confusion_matrix, compute_precision_curves
from shipdet.analysis.exhibits.sweep_charts import find_swept_parameter
from shipdet.analysis.runs.published_results import VariantConfig, find_published_table
from shipdet.analysis.statistics.leakage import compute_leakage_fraction, get_test_group_indices
from shipdet.analysis.summary import write_sweep_summary
from shipdet.analysis.sweep import REDUCED_BUDGET_STATUS, SMOKE_TEST_STATUS, Sweep, open_sweep
from shipdet.annotations.reader import read_dataset
from shipdet.annotations.samples import Sample
from shipdet.data.splits import compute_image_digest
from shipdet.errors import InputError
from shipdet.geometry.boxes import Detections
from shipdet.io.images import read_image, write_image
from shipdet.metrics.error_analysis import ScoredImage
from shipdet.metrics.evaluation import compute_detection_metrics
from shipdet.metrics.matching import concatenate_matches


@pytest.fixture
def make_sweep(make_run, tmp_path):
    def create_sweep(noise_stds_px, **options):
        return Sweep(
            dict(
                make_run(tmp_path, command_line, noise_std_px, **options)
                for command_line, noise_std_px in noise_stds_px.items()
            )
        )

    return create_sweep


def get_differences_by_metric(sweep, variant=None):
    return {
        comparison.metric: comparison
        for comparison in compare_with_baseline(sweep)
        if variant in (None, comparison.variant)
    }


def test_splits_are_paired_by_seed_and_failed_pairs_are_dropped(make_sweep):
    noise_stds_px = {f"data.split_seed={seed}": 3 for seed in range(4)}
    noise_stds_px |= {f"model.neck.width=8 data.split_seed={seed}": 0.5 if seed != 1 else None for seed in (3, 2, 1, 0)}
    sweep = make_sweep(noise_stds_px)
    baseline_values, variant_values = (
        [run.result["test"]["mAP50_95"] for run in runs] for runs in sweep.finished.values()
    )
    expected = stats.ttest_rel(variant_values[::-1], [baseline_values[0], *baseline_values[2:]]).confidence_interval()
    by_metric = get_differences_by_metric(sweep)
    assert by_metric["mAP50_95"].interval[1:] == pytest.approx(expected)
    assert by_metric["mAP50"].method == "paired, 3 splits"
    assert by_metric["length_error"].interval.high < 0
    assert by_metric["length_error"].verdict == "better"
    assert "| 3 of 4 |" in score_tables.tabulate_test_metrics(sweep).to_markdown()


def test_single_split_uses_bootstrap_for_every_weather(make_sweep, allow_verdicts):
    noise_stds_px = {"model.neck.width=8": 2, "model.neck.width=16": 2, "model.neck.width=32": 6}
    sweep = make_sweep(noise_stds_px, weather=["rain"])
    same, worse = (get_differences_by_metric(sweep, name) for name in list(sweep.finished)[1:])
    assert {comparison.method for comparison in (*same.values(), *worse.values())} == {"paired, bootstrap"}
    for metric in ("mAP50_95", "mAP50_95_rain", "length_error"):
        assert (same[metric].verdict, worse[metric].verdict) == ("within noise", "too few seeds")
        assert worse[metric].interval.low > 0 if metric == "length_error" else worse[metric].interval.high < 0
    assert "is within noise" in score_tables.describe_findings(sweep)[1]
    assert find_swept_parameter(sweep) == "model.neck.width"


@pytest.mark.parametrize(("seed_count", "expected"), [(1, "too few seeds"), (3, "worse")])
def test_verdict_requires_several_seeds_of_both_variants(make_sweep, allow_verdicts, seed_count, expected):
    noise_stds_px = {f"seed={seed}": 0.5 for seed in range(3)}
    noise_stds_px |= {f"augment=none seed={seed}": 8 for seed in range(seed_count)}
    assert get_differences_by_metric(make_sweep(noise_stds_px))["mAP50_95"].verdict == expected


def test_multiple_seeds_on_one_split_add_training_variance(make_sweep):
    noise_stds_px = {"seed=0": 2, "seed=1": 2, "augment=none seed=0": 0.2, "augment=none seed=1": 5}
    comparison = get_differences_by_metric(make_sweep(noise_stds_px))["mAP50_95"]
    assert comparison.method == "paired, bootstrap"
    assert comparison.interval.high - comparison.interval.low > 1


@pytest.mark.parametrize(("seeds", "method"), [(1, "unpaired, bootstrap"), (2, "unpaired, 2 splits")])
def test_different_test_sets_are_unpaired(make_sweep, seeds, method):
    fraction_options = ["[0.4,0.1,0.5]", "[0.3,0.1,0.6]"]
    sweep = make_sweep(
        {
            f"data.fractions={fractions} data.split_seed={seed}": 2
            for fractions in fraction_options
            for seed in range(seeds)
        }
    )
    table = score_tables.difference_table(sweep)
    assert set(table.frame.method) == {method}
    assert (table.frame.low < table.frame.difference).all()
    assert any("cannot be paired" in note for note in table.notes)


def test_ten_test_images_give_an_interval_but_no_verdict(make_sweep):
    sweep = make_sweep({"model.neck.width=8": 0.5, "model.neck.width=16": 8})
    difference = get_differences_by_metric(sweep)["mAP50_95"]
    assert difference.interval.high < 0
    assert difference.verdict == "too few test images"
    assert "beyond noise" not in " ".join(score_tables.describe_findings(sweep))


@pytest.mark.parametrize(("split", "is_marked"), [("random", True), ("grouped", False)])
def test_score_tables_name_their_protocol_and_a_random_split(make_sweep, tmp_path, split, is_marked):
    table = score_tables.tabulate_test_metrics(make_sweep({f"data.split={split}": 1}))
    for path in table.save(tmp_path):
        text = path.read_text(encoding="utf-8").lower()
        assert "coco" in text
        assert ("random" in text.replace(str(tmp_path), "")) == is_marked


def test_another_protocol_rescores_the_saved_predictions(make_sweep, tmp_path):
    exact = make_sweep({"seed=0": 3})
    rescored = open_sweep(tmp_path, protocol="probiou")
    assert rescored.means["yolo_lfvm"]["mAP50_95"] > exact.means["yolo_lfvm"]["mAP50_95"] + 0.05
    assert "ProbIoU" in score_tables.tabulate_class_metrics(rescored).to_latex()


def test_external_predictions_are_paired_with_the_runs_of_their_splits(make_run, tmp_path):
    for seed in range(3):
        make_run(tmp_path / "sweep", f"data.split_seed={seed}", 1)
    others = [make_run(tmp_path / "other", f"data.split_seed={seed} seed=1", 4)[0] for seed in (2, 0)]
    sweep = open_sweep(tmp_path / "sweep", predictions=[f"rival={run.directory / 'labels'}" for run in others])
    baseline = [sweep.finished["yolo_lfvm"][seed].result["test"]["mAP50_95"] for seed in (2, 0)]
    expected = stats.ttest_rel([run.result["test"]["mAP50_95"] for run in others], baseline).confidence_interval()
    difference = get_differences_by_metric(sweep, "rival")["mAP50_95"]
    assert difference.method == "paired, 2 splits"
    assert difference.interval[1:] == pytest.approx(expected, abs=1e-3)
    shutil.copytree(others[0].directory / "labels", others[1].directory / "labels", dirs_exist_ok=True)
    with pytest.raises(InputError, match="do not identify one test split"):
        open_sweep(tmp_path / "sweep", predictions=[str(others[1].directory / "labels")])


def test_manuscript_table_marks_components_and_uses_percent(make_sweep):
    sweep = make_sweep({"model=yolov7_tiny": 3, "model=yolov7_tiny_pconv": 2, "model=yoloseaship": 0.1})
    table = manuscript.tabulate_manuscript_results(sweep)
    assert table.frame.display_name.tolist() == ["YOLOv7-tiny", "YOLOv7-tiny + PConv", "YOLOSeaShip"]
    assert table.frame.has_PfAAM.map(bool).tolist() == [False, False, True]
    assert rf"\textbf{{{100 * sweep.means['yoloseaship']['mAP50_95']:.1f}}}" in table.to_latex()
    assert table.frame.parameters_m.tolist() == [1.0841] * 3


def test_image_and_box_tables_account_for_every_label(make_sweep):
    sweep = make_sweep({"seed=0": 4})
    images = error_tables.tabulate_images(sweep).frame
    boxes = error_tables.tabulate_boxes(sweep).frame
    assert len(images) == 10
    assert boxes.outcome.isin(["true positive", "missed"]).sum() == images.ships.sum()
    assert ((boxes.outcome == "false positive") & (boxes.score >= 0.25)).sum() == images["false"].sum()
    assert (boxes[boxes.outcome == "true positive"].iou >= 0.5).all()


def test_too_few_test_images_give_no_interval(make_sweep):
    table = score_tables.difference_table(
        make_sweep({f"data.fractions=[0.8,0.1,0.1] augment={name}": 2 for name in ("none", "mosaic")})
    )
    assert set(table.frame.verdict) == {"no interval"}
    assert "needs 10 independent test images" in table.notes[-1]


@pytest.mark.parametrize("oriented", [True, False])
def test_rescored_metrics_and_curves_match_recorded_metrics(make_sweep, oriented):
    sweep = make_sweep({f"model=keel budget.image_size=320 model.oriented={oriented}": 2})
    (run,) = sweep.metrics_by_run
    scored_images, recorded = sweep.prediction_cache.score_images(run), run.result["test"]
    recomputed = compute_detection_metrics(
        concatenate_matches([image.matches for image in scored_images]), sweep.class_names, True
    )
    assert recomputed == pytest.approx(recorded, abs=1e-4)
    areas = {
        f"AP50/{sweep.class_names[class_index]}": precision.mean()
        for class_index, precision in compute_precision_curves(scored_images).items()
    }
    assert areas == pytest.approx({key: value for key, value in recorded.items() if key.startswith("AP50/")})


def test_changed_labels_raise_input_error(make_sweep, markup_dataset, tmp_path):
    make_sweep({"seed=0": 1})
    data_copy = shutil.copytree(markup_dataset, tmp_path / "elsewhere/data")
    sweep = open_sweep(tmp_path, data_root=data_copy)
    assert len(sweep.prediction_cache.score_images(*sweep.metrics_by_run)) == 10
    for path in data_copy.glob("labels/*"):
        path.write_text("".join(path.read_text().splitlines(True)[::2]))
    with pytest.raises(InputError, match="labels have changed"):
        open_sweep(tmp_path, data_root=data_copy).prediction_cache.score_images(*sweep.metrics_by_run)


def test_confusion_matrix_matches_hand_computed_counts():
    """One duplicate detection, one misclassification, one false negative and one false positive on the background."""
    boxes = np.array([[x, 50, 40, 10, 0] for x in (50, 150, 250, 350)], float)
    sample = Sample("a.jpg", None, (400, 100), boxes[:3], np.array([0, 0, 1]))
    detections = Detections(boxes[[0, 0, 1, 3]], np.array([0, 0, 1, 1]), np.array([0.9, 0.8, 0.7, 0.6]))
    scored_image = ScoredImage(detections, sample, 2, True)
    assert compute_confusion_matrix([scored_image]).tolist() == [[1, 1, 0], [0, 0, 1], [1, 1, 0]]
    assert (scored_image.missed_count, scored_image.false_positive_count) == (2, 3)


def test_leakage_counts_near_duplicates_and_augmented_copies(synthetic_dataset, tmp_path):
    a, b, c, d = read_dataset(synthetic_dataset).samples[:4]
    write_image(tmp_path / "like.jpg", read_image(a.image) // 2)
    near_duplicate = replace(a, name="like.jpg", image=tmp_path / "like.jpg")
    b1, c1, c2, d1 = (
        replace(sample, name=f"{sample.name}#{copy_number}") for sample, copy_number in [(b, 1), (c, 1), (c, 2), (d, 1)]
    )
    samples_by_split = {"train": [a, b, c1], "val": [c, d], "test": [near_duplicate, b1, c2, d1]}
    splits = {
        split_name: {sample.name: compute_image_digest(sample) + sample.name for sample in samples}
        for split_name, samples in samples_by_split.items()
    }
    samples = [sample for samples in samples_by_split.values() for sample in samples]
    assert (compute_leakage_fraction(splits, samples), compute_leakage_fraction(splits)) == (3 / 4, 2 / 4)
    assert len(set(get_test_group_indices(splits, samples))) == 4


def test_near_duplicate_chain_is_one_group_but_endpoints_do_not_leak(synthetic_dataset, tmp_path):
    a, b = (replace(sample, boxes=sample.boxes[:0]) for sample in read_dataset(synthetic_dataset).samples[:2])
    first, last = (cv2.resize(read_image(sample.image), a.size) for sample in (a, b))
    samples = [replace(a, name=f"{step}.png", image=tmp_path / f"{step}.png") for step in range(9)]
    for step, sample in enumerate(samples):
        write_image(sample.image, cv2.addWeighted(first, 1 - step / 8, last, step / 8, 0))
    samples_by_split = {"train": samples[:1], "val": samples[2:-1], "test": [samples[1], samples[-1]]}
    splits = {
        split_name: {sample.name: compute_image_digest(sample) for sample in members}
        for split_name, members in samples_by_split.items()
    }
    assert len(set(get_test_group_indices(splits, samples))) == 1
    assert compute_leakage_fraction(splits, samples) == 1 / 2


def test_count_table_matches_label_files(make_sweep, markup_dataset):
    sweep = make_sweep({"seed=0": 1})
    (run,) = sweep.metrics_by_run
    label_paths = [
        markup_dataset / name.replace("images", "labels").replace(".jpg", ".txt") for name in run.splits["test"]
    ]
    classes = [int(line[0]) for path in label_paths for line in path.read_text().splitlines()]
    frame = data_tables.tabulate_split_counts(sweep).frame
    assert frame.test.tolist() == [*np.bincount(classes, minlength=3), len(classes), 10]
    assert frame.paper_total.tolist()[-2:] == [27_430, 5200]


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("budget=paper", ""),
        ("budget=paper budget.epochs=5", REDUCED_BUDGET_STATUS),
        ("budget=cpu", REDUCED_BUDGET_STATUS),
        ("budget=smoke", SMOKE_TEST_STATUS),
    ],
)
def test_reduced_budget_status_appears_in_every_format(make_sweep, tmp_path, line, status):
    sweep = make_sweep({line: 1})
    assert sweep.status == status
    table = score_tables.tabulate_test_metrics(sweep)
    for path in table.save(tmp_path):
        text = path.read_text(encoding="utf-8")
        assert status in text
        assert (REDUCED_BUDGET_STATUS in text) == (status == REDUCED_BUDGET_STATUS)
        assert "0.992" in text
    assert table.frame.mAP50.isna().all() == ("| withheld |" in table.to_markdown()) == (status == SMOKE_TEST_STATUS)
    costs = score_tables.tabulate_costs(sweep).frame
    assert costs[["parameters", "gflops", "fps", "paper_parameters_m"]].to_numpy().tolist() == [
        [1_084_134, 2.14, 31, 1.08]
    ]


def test_published_rows_are_matched_by_config():
    def make_variant_config(box="focal_eiou", gamma=0.4, overrides=("model.loss.box=focal_eiou",), name="yoloseaship"):
        return VariantConfig({"model.name": name, "model.loss.box": box, "model.loss.gamma": gamma}, [], overrides)

    losses = {
        "a": make_variant_config("giou"),
        "b": make_variant_config(overrides=["model/attention=none"]),
        "c": make_variant_config(name="keel"),
        "d": make_variant_config(overrides=["model.neck.width=48"]),
        "e": make_variant_config(overrides=["model/attention=se"]),
    }
    table = find_published_table("mine", losses)
    assert {name: row["mAP50"] for name, row in table.rows.items()} == {"a": 0.968, "b": 0.976}
    costs = find_published_table("mine", losses, costs=True)
    assert {name: row["parameters"] for name, row in costs.rows.items()} == {"a": 4.78, "b": 4.78}
    assert "Table 3" in table.source
    assert costs.parameters_per_m == 2**20
    gammas = {
        gamma: make_variant_config(gamma=gamma, overrides=[f"model.loss.gamma={gamma}"]) for gamma in (0, 0.4, 1.0)
    }
    assert list(find_published_table("ablation_gamma", gammas).rows) == [0.4]
    assert "Table 4" in find_published_table("compare_seaships", {"b": make_variant_config()}).source


def test_sweep_lists_runs_of_last_command_in_order(make_run, tmp_path):
    old, first, second = (make_run(tmp_path, f"augment={name}", 1) for name in ("mosaic", "none", "geometry"))
    write_sweep_summary(tmp_path, dict([second, first]))
    names = [f"yolo_lfvm augment={name}" for name in ("geometry", "none", "mosaic")]
    sweep = open_sweep(tmp_path)
    assert list(sweep.variants) == names[:2]
    assert "1 of the jobs" in sweep.notes[0]
    assert sweep.summary.to_csv(index=False, lineterminator="\n") == (tmp_path / "summary.csv").read_text()
    assert list(open_sweep(tmp_path, all_runs=True).variants) == names
    assert open_sweep(tmp_path, baseline=names[1]).baseline == names[1]

    # Without sweep.json, and with a job that was rerun under another code version.
    (tmp_path / "sweep.json").unlink()
    rerun_directory = shutil.copytree(old[0].directory, tmp_path / "newer")
    os.utime(rerun_directory / "job.json")
    sweep = open_sweep(tmp_path)
    assert list(sweep.variants) == names
    assert [run.directory for run in sweep.variants[names[2]]] == [rerun_directory]

    (tmp_path / "sweep.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match=r"sweep\.json: written by a newer"):
        open_sweep(tmp_path)
