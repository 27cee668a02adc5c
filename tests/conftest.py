import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from shipdet.data.harbours.dataset import write_synthetic_dataset
from shipdet.runs.directory import Run

REPOSITORY = Path(__file__).parents[1]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one worker."""
    trains = {item.path for item in items if "trained_run" in item.fixturenames}
    for item in items:
        group = "trained" if item.path in trains else "flight" if "flight" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Tests keep their generated data to themselves, and cannot reach a developer's W&B account."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_") and name != "WANDB_ERROR_REPORTING"]:
            patch.delenv(name)
        for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
            patch.setenv(name, str(home))
        patch.setenv("NETRC", str(home / "netrc"))
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def random_boxes(rng):
    def generate_boxes(count, spread=100.0, oriented=True):
        angles = rng.uniform(-4, 4, count) * oriented
        return np.column_stack([rng.uniform(0, spread, (count, 2)), rng.uniform(4, 60, (count, 2)), angles])

    return generate_boxes


@pytest.fixture(scope="session")
def real_data_directory():
    directory = Path(os.environ.get("SHIPDET_TEST_DATA", REPOSITORY.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("SHIPDET_TEST_DATA does not name the directory of the real data")
    return directory.resolve()


@pytest.fixture(scope="session")
def reference_scorer():
    return REPOSITORY / "benchmarks/reference_scorer.py"


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    """Twenty synthetic overhead scenes as a YOLO-OBB directory. Copy it before changing it."""
    directory = tmp_path_factory.mktemp("data") / "港口 (1)"
    write_synthetic_dataset(directory, from_above=True, count=20, seed=5)
    return directory


@pytest.fixture(scope="session")
def run_module():
    """Runs `python -m shipdet.MODULE` in `cwd`, as a user would."""

    def run(module, *arguments, cwd, succeeds=True, env=None):
        result = subprocess.run(
            [sys.executable, "-m", f"shipdet.{module}", *map(str, arguments)],
            cwd=cwd,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=1500,
        )
        assert (result.returncode == 0) == succeeds, result.stdout
        return result.stdout

    return run


@pytest.fixture(scope="session")
def trained_run(run_module, synthetic_dataset, tmp_path_factory):
    """A run just long enough to find ships, and the arguments that made it. Copy it before changing it."""
    cwd = tmp_path_factory.mktemp("trained")
    arguments = [
        "model=yolov8n_obb",
        "data=folder",
        f"data.root={synthetic_dataset}",
        "budget=smoke",
        "augment=standard",
    ]
    arguments += ["budget.epochs=80", "budget.image_size=160", "budget.batch_size=4", "budget.validations=3"]
    arguments += ["logger=csv", "launch.save_every=80", "hydra.run.dir=out"]
    run_module("train", *arguments, cwd=cwd)
    return arguments, Run.find_finished(cwd / "out")
