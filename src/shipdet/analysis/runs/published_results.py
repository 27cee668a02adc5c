"""Lookup of the published results in `published_results.yaml` that correspond to a sweep's variants."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from shipdet.analysis.runs.variants import get_override_key
from shipdet.annotations.samples import normalize_class_name

MILLION = 1_000_000
# An override of one of these keys defines a different model, unless it starts with one of NEUTRAL_OVERRIDES.
MODEL_KEY_PREFIXES = ("model.", "model/", "neck", "refiner", "prune")
NEUTRAL_OVERRIDES = ("model/attention=none", "neck=plain", "refiner=none", "prune=null", "model.backbone.pretrained=")


class VariantConfig(NamedTuple):
    """The config and the swept keys that define a variant."""

    settings: Mapping[str, Any]  # the config, flattened to dotted keys
    varied_keys: Sequence[str]  # the keys that the sweep overrides for this variant
    overrides: Sequence[str]  # all of its overrides, including those that every variant has

    def matches_conditions(self, conditions: Mapping[str, Any], ignored_prefixes: tuple[str, ...] = ()) -> bool:
        """Return whether the config satisfies `conditions` and its command overrides no other model key.

        Keys that start with one of `ignored_prefixes` are not compared.
        """
        mismatched_keys = [key for key, value in conditions.items() if self.settings.get(key) != value]
        override_keys = [get_override_key(item) for item in self.overrides if not item.startswith(NEUTRAL_OVERRIDES)]
        extra_model_keys = [
            key for key in override_keys if key.startswith(MODEL_KEY_PREFIXES) and key not in conditions
        ]
        return all(key.startswith(ignored_prefixes) for key in mismatched_keys + extra_model_keys)


class PublishedTable(NamedTuple):
    """One results table of a paper."""

    paper: str
    source: str  # citation, for a caption
    parameters_per_m: int  # the number of parameters that the paper counts as 1 M
    rows: dict[str, dict[str, float]]  # by variant


@cache
def load_published_results() -> dict[str, Any]:
    """Load and cache `published_results.yaml`."""
    return yaml.safe_load(Path(__file__).with_name("published_results.yaml").read_text(encoding="utf-8"))


def find_published_table(
    experiment: str, variant_configs: Mapping[str, VariantConfig], costs: bool = False
) -> PublishedTable:
    """Return the published table for `experiment`, or else the one that matches the most variants.

    With `costs`, only tables of model size and speed are considered, and `model.loss.*` keys are ignored.
    """
    best_table = PublishedTable("", "", MILLION, {})
    best_rank = (False, 0)
    ignored_prefixes = ("model.loss.",) if costs else ()
    for name, paper in load_published_results().items():
        for title, table in paper["tables"].items():
            if costs and "parameters" not in table["columns"]:
                continue
            rows = {
                variant: dict(zip(table["columns"], row["values"], strict=True))
                for variant, variant_config in variant_configs.items()
                for row in table["rows"]
                if variant_config.matches_conditions(row["when"], ignored_prefixes)
            }
            rank = (table["experiment"] == experiment, len(rows))
            if rows and rank > best_rank:
                best_table = PublishedTable(
                    name, f"{name}, {title}, on {paper['data']}", paper["parameters_per_m"], rows
                )
                best_rank = rank
    return best_table


def get_published_class_metrics(variant_config: VariantConfig, class_name: str | None) -> dict[str, float]:
    """Return the metrics in YOLOSeaShip's Table 1 if the variant matches it. `class_name=None` selects all classes."""
    table = load_published_results()["YOLOSeaShip"]["classes"]
    values = table["all"] if class_name is None else table["rows"].get(normalize_class_name(class_name))
    return (
        dict(zip(table["columns"], values, strict=True))
        if values and variant_config.matches_conditions(table["when"])
        else {}
    )
