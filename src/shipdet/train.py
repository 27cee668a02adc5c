"""Train one job or a sweep: `python -m shipdet.train +experiment=ablation_pfaam -m data.root=/path/to/SeaShips`."""

import sys
from typing import SupportsFloat

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from shipdet.analysis.summary import write_sweep_summary
from shipdet.config import CONFIG_DIRECTORY, normalize_hydra_arguments
from shipdet.launcher.gpu_locks import get_requested_gpu_count
from shipdet.launcher.submission import SweepSubmitter, check_plugins_installed
from shipdet.utils.logging import console, exit_on_input_error


def main() -> None:
    check_plugins_installed(sys.argv)
    sweep = SweepSubmitter()

    @hydra.main(str(CONFIG_DIRECTORY), "train")
    def submit_job(config: DictConfig) -> SupportsFloat:
        with exit_on_input_error():
            return sweep.submit_job(config, HydraConfig.get())

    OmegaConf.register_resolver("requested_gpu_count", get_requested_gpu_count, replace=True)
    sys.argv[1:] = normalize_hydra_arguments(sys.argv[1:])
    try:
        submit_job()
    finally:
        sweep.collect_remote_records()
    runs_by_directory = sweep.wait_for_jobs()
    for sweep_directory, runs in runs_by_directory.items():
        write_sweep_summary(sweep_directory, runs)
    all_runs = [run for runs in runs_by_directory.values() for run in runs]
    if failed_runs := [run for run in all_runs if not run.finished]:
        sys.exit("\n".join(f"Failed: see {run.error}" for run in failed_runs))
    if all_runs:
        console.print(f"Predictions: {all_runs[-1].directory / 'predictions.jpg'}")


if __name__ == "__main__":
    with exit_on_input_error():
        main()
