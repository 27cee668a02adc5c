"""In-memory upgrades of the configs, weights and checkpoints that earlier releases stored in run directories."""

import re
from collections.abc import Container, Mapping
from typing import Any

# Version 1 module paths in `_target_` values, and their current paths. The mapping is one-to-one.
MOVED_MODULES = {
    "shipdet.data.augment": "shipdet.data.augmentation.pipeline",
    "shipdet.data.flight_augmentation": "shipdet.data.augmentation.flight",
    "shipdet.data.fog": "shipdet.data.augmentation.fog",
    "shipdet.data.hull_pasting": "shipdet.data.augmentation.hull_pasting",
    "shipdet.data.lighting": "shipdet.data.augmentation.lighting",
    "shipdet.models.backbones.nano": "shipdet.models.backbones.yolo_nano",
    "shipdet.models.blocks.compact": "shipdet.models.blocks.cib",
    "shipdet.models.heads.anchored": "shipdet.models.heads.anchor_based",
    "shipdet.models.heads.centre": "shipdet.models.heads.center",
    "shipdet.models.heads.corners": "shipdet.models.heads.torchvision_adapter",
    "shipdet.models.heads.regions": "shipdet.models.heads.rcnn",
    "shipdet.models.heads.single_shot": "shipdet.models.heads.ssd",
    "shipdet.models.losses.centre": "shipdet.models.losses.center",
    "shipdet.models.necks.lateral": "shipdet.models.necks.lateral_pan",
    "shipdet.models.necks.pyramid": "shipdet.models.necks.fpn",
    "shipdet.runtime.decode": "shipdet.inference.postprocessing",
    "shipdet.training.optimisation": "shipdet.training.optimizers",
}
# Version 1 `_target_` values whose class or function was renamed, and their current values. One-to-one.
RENAMED_TARGETS: dict[str, str] = {
    "shipdet.models.heads.centre.CentreHead": "shipdet.models.heads.center.CenterHead",
    "shipdet.models.losses.centre.CentreLoss": "shipdet.models.losses.center.CenterLoss",
    "shipdet.models.heads.anchored.AnchoredHead": "shipdet.models.heads.anchor_based.AnchorBasedHead",
    "shipdet.models.heads.corners.HeadsOwnLoss": "shipdet.models.heads.torchvision_adapter.TorchvisionLoss",
    "shipdet.models.heads.regions.RegionHead": "shipdet.models.heads.rcnn.RcnnHead",
    "shipdet.models.heads.single_shot.SingleShotHead": "shipdet.models.heads.ssd.SsdHead",
    "shipdet.training.optimisation.Optimisation": "shipdet.training.optimizers.OptimizerConfig",
}
# For each current `_target_`: its version 1 argument names, and their current names. One-to-one.
RENAMED_ARGUMENTS: dict[str, dict[str, str]] = {
    "shipdet.data.augmentation.pipeline.Augmentation": {"colour": "color", "mirror": "flip", "turn": "rotate"},
    "shipdet.data.augmentation.flight.FlightAugmentation": {"colour": "color"},
    "shipdet.models.backbones.resnet.SsdResNet50": {"side": "input_size_px"},
    "shipdet.models.blocks.elan.DeepELAN": {"narrow": "merge_all"},
    "shipdet.models.heads.anchor_based.AnchorBasedHead": {"widen": "expand"},
    "shipdet.models.losses.center.CenterLoss": {"top": "top_k"},
    "shipdet.models.losses.task_aligned.TaskAlignedLoss": {"top": "top_k"},
    "shipdet.training.optimizers.OptimizerConfig": {"optimiser": "optimizer"},
}
# Regular expressions that match version 1 state-dict keys, and their replacements.
RENAMED_STATE_KEYS: dict[str, str] = {
    r"\bneck\.mix(\d)": r"neck.fusion\1",
    r"\bneck\.narrow(\d)": r"neck.reduce\1",
    r"\bneck\.shrink(\d)": r"neck.downsample\1",
    r"\bneck\.enlarge(\d)": r"neck.upsample\1",
    r"\.mix\.": ".pointwise.",
    r"\bhead\.side_towers\.": "head.distance_towers.",
    r"\bhead\.propose\.": "head.rpn.",
    r"\bhead\.regions\.": "head.roi_heads.",
    r"\b(head\.levels\.\d)\.widen\.": r"\1.expand.",
    r"\b(head\.levels\.\d)\.shift$": r"\1.implicit_offset",
    r"\b(head\.levels\.\d)\.gain$": r"\1.implicit_scale",
}
# The keys under which version 1 checkpoints store the state of each callback, and their current keys.
RENAMED_CALLBACKS = {"Checkpoints": "RunCheckpoint", "Stopwatch": "StepTimer"}
RENAMED_CALLBACK_STATE = {
    "best_merit": "best_objective",
    "images": "image_count",
    "working": "step_time_s",
    "waiting": "data_wait_time_s",
}


def upgrade_config(node: Any) -> Any:
    """Return a copy of `node`, a tree of dicts and lists, whose targets and arguments have their current names."""
    if isinstance(node, list):
        return [upgrade_config(child) for child in node]
    if not isinstance(node, dict):
        return node
    result = {key: upgrade_config(child) for key, child in node.items()}
    if not isinstance(node.get("_target_"), str):
        return result
    # A config may be from after its modules moved, and before its classes were renamed.
    old_target = _rename_target(node["_target_"], {}, _invert_mapping(MOVED_MODULES))
    target = _rename_target(old_target, RENAMED_TARGETS, MOVED_MODULES)
    return _rename_keys(result, RENAMED_ARGUMENTS.get(target, {})) | {"_target_": target}


def downgrade_config(node: Any) -> Any:
    """Invert `upgrade_config`. Job digests hash this form, so that renaming does not change them."""
    if isinstance(node, list):
        return [downgrade_config(child) for child in node]
    if not isinstance(node, dict):
        return node
    result = {key: downgrade_config(child) for key, child in node.items()}
    if not isinstance(target := node.get("_target_"), str):
        return result
    old_target = _rename_target(target, _invert_mapping(RENAMED_TARGETS), _invert_mapping(MOVED_MODULES))
    return _rename_keys(result, _invert_mapping(RENAMED_ARGUMENTS.get(target, {}))) | {"_target_": old_target}


def upgrade_state_dict(state_dict: Mapping[str, Any], expected_keys: Container[str]) -> dict[str, Any]:
    """Return `state_dict` with current keys. Keys in `expected_keys` are kept, because a plugin may use any name."""

    def upgrade_key(key: str) -> str:
        for pattern, replacement in RENAMED_STATE_KEYS.items():
            key = re.sub(pattern, replacement, key)
        return key

    return {key if key in expected_keys else upgrade_key(key): value for key, value in state_dict.items()}


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return a Lightning `checkpoint` whose callback states have their current keys."""
    callbacks = dict(checkpoint["callbacks"])
    for old_name, name in RENAMED_CALLBACKS.items():
        if old_name in callbacks:
            callbacks[name] = _rename_keys(callbacks.pop(old_name), RENAMED_CALLBACK_STATE)
    return checkpoint | {"callbacks": callbacks}


def _rename_target(target: str, targets: Mapping[str, str], modules: Mapping[str, str]) -> str:
    module, separator, name = target.rpartition(".")
    return targets.get(target, modules.get(module, module) + separator + name)


def _rename_keys(mapping: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in mapping.items()}


def _invert_mapping(mapping: Mapping[str, str]) -> dict[str, str]:
    return {value: key for key, value in mapping.items()}
