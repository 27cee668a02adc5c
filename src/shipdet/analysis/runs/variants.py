"""Grouping of runs into tables (by data set and budget) and into rows (by variant)."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import pandas as pd
from omegaconf import OmegaConf

from shipdet.runs.digests import UNHASHED_KEYS
from shipdet.runs.directory import Run

OverridesByRun = dict[Run, list[str]]  # runs in job order, each with its command's overrides

REPLICATE_KEYS = {"data.split_seed", "seed"}  # a variant is averaged over these keys
NON_VARIANT_KEYS = {"model", "data", "budget", "data.root"}  # these are columns of the summary
EXECUTION_GROUPS = {"hydra", *UNHASHED_KEYS}  # where and how a job ran


@cache
def get_flat_config(run: Run) -> dict[str, Any]:
    """Return the config of `run`, flattened to dotted keys."""
    (flat_config,) = pd.json_normalize(OmegaConf.to_container(run.config)).to_dict("records")
    return flat_config


def get_override_key(override: str) -> str:
    """Return the config key of a Hydra `override`, without its `+` or `~` prefix."""
    return override.partition("=")[0].lstrip("+~")


def _is_variant_key(key: str) -> bool:
    group = re.split("[./]", key)[0]
    return not (key in REPLICATE_KEYS | NON_VARIANT_KEYS or group in EXECUTION_GROUPS or key.startswith("data.source."))


def get_varied_overrides(run: Run, runs: Sequence[Run], overrides: OverridesByRun) -> list[str]:
    """Return the overrides, other than the model, that distinguish `run` from at least one of `runs`."""
    common_overrides = set.intersection(*(set(overrides[other]) for other in runs))
    return [
        override
        for override in overrides[run]
        if override not in common_overrides and _is_variant_key(get_override_key(override))
    ]


def group_runs_by_variant(runs: Sequence[Run], overrides: OverridesByRun) -> dict[str, list[Run]]:
    """Group `runs` by config. A variant's name is its model name followed by the overrides that the sweep varies."""
    groups = defaultdict(list)
    for run in runs:
        groups[repr(sorted(item for item in get_flat_config(run).items() if _is_variant_key(item[0])))].append(run)
    runs_by_variant: dict[str, list[Run]] = {}
    for group in groups.values():
        name = " ".join([get_flat_config(group[0])["model.name"], *get_varied_overrides(group[0], runs, overrides)])
        runs_by_variant[f"{name} ({len(runs_by_variant) + 1})" if name in runs_by_variant else name] = group
    return runs_by_variant


def group_by_data_and_budget(overrides: OverridesByRun) -> dict[str, OverridesByRun]:
    """Partition `overrides` so that each group has one data set and one budget."""
    tables: dict[str, OverridesByRun] = defaultdict(dict)
    for run, run_overrides in overrides.items():
        config = get_flat_config(run)
        # The shore and overhead views of the synthetic scenes share a summary. `group_by_classes` separates them.
        data_digest = config.get("data.root") and run.job["data"][:6]
        tables["-".join(filter(None, [config["data.name"], data_digest, config["budget.name"]]))][run] = run_overrides
    return tables


def group_by_classes(overrides: OverridesByRun) -> dict[tuple[str, ...], OverridesByRun]:
    """Partition `overrides` by class names. Scores over different classes cannot be compared."""
    tables: dict[tuple[str, ...], OverridesByRun] = defaultdict(dict)
    for run, run_overrides in overrides.items():
        tables[tuple(run.job["class_names"])][run] = run_overrides
    return tables
