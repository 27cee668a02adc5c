import pytest
import torch

from shipdet import InputError, pretrained
from shipdet.config import compose_config, instantiate_config
from shipdet.models.refiner import MobileNetRefiner
from shipdet.training.fine_tuning import load_start_weights, save_weights

IMAGES = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def build_network(class_count, *overrides):
    return instantiate_config(compose_config(*overrides).model, classes=class_count).eval()


def test_matched_classes_keep_logits_and_new_classes_use_mean(tmp_path):
    source_network, target_network = build_network(2), build_network(3, "refiner=none")
    source_network.head.predict.bias.data[6:] = torch.tensor([1.0, 3.0])
    save_weights(source_network, ["fishing boat", "tug"], tmp_path / "w.safetensors")
    load_start_weights(tmp_path / "w.safetensors", target_network, ["Tug", "拖船", "fishing_boat"])
    expected, actual = source_network(IMAGES), target_network(IMAGES)
    torch.testing.assert_close(actual.boxes[..., :4], expected.boxes[..., :4], atol=0.05, rtol=0)
    assert actual.class_logits[0, 0].tolist() == pytest.approx([3, 2, 1], abs=0.05)


def test_paper_model_initializes_from_run_with_different_classes(trained_run):
    target_network = build_network(5, "model=yolov8n_obb")
    load_start_weights(trained_run[1].weights, target_network, list("abcde"))
    source_state = torch.load(trained_run[1].weights)
    assert all(
        torch.equal(tensor, source_state[name])
        for name, tensor in target_network.state_dict().items()
        if "head." not in name
    )


def test_mismatched_network_or_corrupt_file_raises_input_error(tmp_path):
    path = tmp_path / "w.safetensors"
    save_weights(build_network(1), ["ship"], path)
    for class_names in (["ship"], ["a", "b"]):
        with pytest.raises(InputError, match="another network than model=yolo_lfvm"):
            load_start_weights(path, build_network(len(class_names), "model=yolo_lfvm"), class_names)
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(InputError, match=r"w\.safetensors"):
        load_start_weights(path, build_network(1), ["ship"])


def test_start_with_different_widths_and_classes_preserves_outputs(tmp_path):
    source_network, target_network = (
        build_network(1, "model.neck.width=40", "+model.refiner.widths=[8,8,8,8,8,8,24]"),
        build_network(2),
    )
    save_weights(source_network, ["ship"], tmp_path / "w.safetensors")
    load_start_weights(tmp_path / "w.safetensors", target_network, ["tug", "ship"])
    torch.testing.assert_close(
        target_network(IMAGES).class_logits[..., 1:], source_network(IMAGES).class_logits, atol=0.05, rtol=0
    )
    assert target_network.refiner(torch.zeros(1, 64, 160, 3)).shape == (1, 6)


def test_start_adopts_a_mobilenet_refiner_and_keeps_the_configured_options(tmp_path):
    source_network = build_network(1)
    source_network.refiner = MobileNetRefiner().eval()
    torch.nn.init.normal_(source_network.refiner.predict.weight)
    save_weights(source_network, ["ship"], tmp_path / "w.safetensors")
    target_network = build_network(1, "+model.refiner.mining=true")
    load_start_weights(tmp_path / "w.safetensors", target_network, ["ship"])
    crops = torch.randint(256, (2, 64, 160, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    assert target_network.refiner.mining
    torch.testing.assert_close(
        target_network.eval().refiner(crops), source_network.refiner(crops), atol=0.01, rtol=0.01
    )


def test_started_refiner_keeps_its_statistics_and_has_a_low_learning_rate():
    network = build_network(1)
    load_start_weights(pretrained.resolve_model_path("overhead", ".safetensors"), network, ["ship"])
    expected_buffers = [buffer.clone() for buffer in network.refiner.buffers()]
    network.train().refiner(torch.full((2, 64, 160, 3), 200, dtype=torch.uint8))
    torch.testing.assert_close(list(network.refiner.buffers()), expected_buffers)
    optimizer, _ = instantiate_config(compose_config("budget=cpu").optim).build_optimizer(network, 100)
    rates = {parameter: group["initial_lr"] for group in optimizer.param_groups for parameter in group["params"]}
    assert rates.keys() == set(network.parameters())
    (refiner_rate,) = {rates[parameter] for parameter in network.refiner.parameters()}
    assert refiner_rate == pytest.approx(0.02 * rates[network.head.predict.weight])
