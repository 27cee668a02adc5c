from functools import partial

import lightning
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from shipdet.annotations.reader import read_dataset
from shipdet.config import compose_config, instantiate_config
from shipdet.data.loading.datamodule import ShipDataModule
from shipdet.errors import InputError
from shipdet.training.module import DetectionModule

# A CUDA graph cannot hold these: they read values from the device, or create a tensor from host data.
UNCAPTURABLE_OPERATORS = {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "prod", "cumprod", "equal"}
SMALL_KEEL = (
    "model=keel",
    "model.oriented=true",
    "augment=standard",
    "model.backbone._target_=shipdet.models.backbones.csp.CspBackbone",
    "~model.backbone.pretrained",
    "~model.backbone.freeze",
    "+model.backbone.widths=[8,8,16,16,16]",
    "+model.backbone.depths=[0,0,0,0]",
    "model.neck.width=16",
)


class OperatorRecorder(TorchDispatchMode, lightning.Callback):
    """Records the operators of each static step with their output shapes, forward and backward."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__
        if name.startswith("index") and isinstance(args[1], list | tuple):
            name = "nonzero" if any(index is not None and index.dtype == torch.bool for index in args[1]) else name
        self.steps[-1].append((name, getattr(result, "shape", None)))
        return result

    def on_train_batch_start(self, trainer, module, batch, index):
        if index == 0 and trainer.current_epoch == 0:
            run_step = module.static_step.run_step

            def record_step(batch):
                self.steps.append([])
                with self:
                    return run_step(batch)

            module.static_step.run_step = record_step


def fit_module(dataset_directory, step_mode, overrides, epochs=1, checkpoint_path=None, **trainer_options):
    config = compose_config(*overrides)
    collection = read_dataset(dataset_directory)
    torch.manual_seed(0)
    network = instantiate_config(config.model, classes=len(collection.class_names))
    decoder = instantiate_config(config.decode)
    optimizer_config = instantiate_config(config.optim)
    module = DetectionModule(network, collection.class_names, decoder, optimizer_config, True)
    splits = {"train": collection.samples[:6], "val": collection.samples[6:7]}
    augmentation = instantiate_config(config.augment)
    datamodule = ShipDataModule(splits, augmentation, 96, 2, refiner=bool(network.refiner), step_mode=step_mode)
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "limit_val_batches": 0}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=epochs, enable_model_summary=False, **options, **trainer_options
    )
    trainer.fit(module, datamodule=datamodule, ckpt_path=checkpoint_path)
    return module


@pytest.mark.parametrize(
    "overrides",
    [
        ("model=keel", "model.oriented=true", "augment=standard"),
        ("model=yolo_lfvm", "model.loss.box=iou_kld", "neck=deformable"),
        (*SMALL_KEEL, "+model.loss.box=wiou", "model/attention=cbam"),
        (*SMALL_KEEL, "+model.loss.box=siou", "model/attention=coordinate"),
        (*SMALL_KEEL, "+model.loss.box=gwd", "model/attention=simam"),
    ],
)
def test_static_step_repeats_the_same_capturable_operators_and_shapes(synthetic_dataset, overrides):
    recorder = OperatorRecorder()
    fit_module(synthetic_dataset, "graph", overrides, callbacks=[recorder])
    _, second_step, third_step = recorder.steps  # the first creates the optimizer state
    names = {name for name, _ in second_step}
    assert {"convolution_backward", "_fused_adamw_", "topk"} <= names
    assert not names & UNCAPTURABLE_OPERATORS
    assert second_step == third_step


def test_compiled_step_has_no_graph_break_and_no_recompilation(synthetic_dataset, monkeypatch):
    graphs = []

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record_graph, fullgraph=True))
    fit_module(synthetic_dataset, "compiled", SMALL_KEEL)
    assert len(graphs) == 5  # images, crops, network, refiner and loss


def test_static_step_updates_weights_and_average_as_lightning_does(synthetic_dataset, monkeypatch):
    # A large eps, because Adam otherwise amplifies the rounding errors of gradients that are analytically 0.
    overrides = (*SMALL_KEEL, "budget.learning_rate=0.0001", "+optim.optimizer.eps=0.001")
    static_module = fit_module(synthetic_dataset, "graph", overrides)
    monkeypatch.setattr("shipdet.training.module.is_capturable", lambda _: False)
    eager_module = fit_module(synthetic_dataset, "graph", overrides)
    initial_module = fit_module(synthetic_dataset, "eager", overrides, epochs=0)
    assert static_module.trainer.global_step == eager_module.trainer.global_step == 3
    for name in ("network", "average"):
        actual, expected, initial = (
            torch.cat([parameter.flatten() for parameter in module.get_submodule(name).parameters()])
            for module in (static_module, eager_module, initial_module)
        )
        assert (actual - expected).norm() < 0.01 * (expected - initial).norm()


def test_failed_compilation_continues_uncompiled(synthetic_dataset, monkeypatch, caplog):
    def compile_with_failing_backward(stage, **_):
        def run_stage(*arguments):
            outputs = stage(*arguments)
            if isinstance(outputs, dict):
                outputs["box"].register_hook(lambda _: 1 / 0)
            return outputs

        return run_stage

    expected = fit_module(synthetic_dataset, "graph", SMALL_KEEL, limit_train_batches=2)
    monkeypatch.setattr(torch, "compile", compile_with_failing_backward)
    actual = fit_module(synthetic_dataset, "compiled", SMALL_KEEL, limit_train_batches=2)
    assert caplog.text.count("without torch.compile") == 1
    torch.testing.assert_close(list(actual.network.parameters()), list(expected.network.parameters()))


def test_checkpoint_of_static_step_resumes_in_eager_mode(synthetic_dataset, tmp_path):
    fit_module(synthetic_dataset, "graph", SMALL_KEEL).trainer.save_checkpoint(tmp_path / "last.ckpt")
    (group, _) = torch.load(tmp_path / "last.ckpt")["optimizer_states"][0]["param_groups"]
    assert isinstance(group["lr"], float)
    assert fit_module(synthetic_dataset, "eager", SMALL_KEEL, 2, tmp_path / "last.ckpt").trainer.global_step == 6


def test_network_with_dynamic_shapes_trains_on_device_augmented_images(synthetic_dataset):
    module = fit_module(synthetic_dataset, "graph", ("model=yolov7_tiny",), limit_train_batches=1)
    assert not module.trainer.datamodule.pad_targets
    assert module.trainer.callback_metrics["train/loss"] > 0


def test_module_predicts_from_standalone_data_loaders(synthetic_dataset):
    module = fit_module(synthetic_dataset, "eager", SMALL_KEEL, epochs=0)
    datamodule = module.trainer.datamodule
    datamodule.trainer = None
    loader = datamodule.train_dataloader()
    assert next(iter(loader)).images.shape[0] == 2
    assert not torch.equal(next(iter(loader)).images, next(iter(loader)).images)
    (detections,) = module(next(iter(datamodule.val_dataloader())))
    assert detections.boxes.shape == (len(detections.scores), 5)
    ((prediction,),) = module.trainer.predict(module, datamodule.val_dataloader())
    assert prediction["boxes"].tolist() == detections.boxes.tolist()


def test_unknown_step_mode_is_rejected():
    with pytest.raises(InputError, match="step_mode=fast is not one of"):
        ShipDataModule({}, None, 96, 2, step_mode="fast")
