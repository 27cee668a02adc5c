"""`sweep.json`, which lists the runs of the last command, and run selection with or without that file."""

from dataclasses import dataclass
from pathlib import Path

from shipdet.analysis.runs.variants import OverridesByRun, group_by_data_and_budget, group_runs_by_variant
from shipdet.errors import InputError
from shipdet.io.csv_tables import read_table
from shipdet.runs.directory import Run
from shipdet.utils.files import write_json
from shipdet.utils.serialization import read_record

FORMAT_VERSION = 1
SWEEP_MANIFEST_FILENAME = "sweep.json"


@dataclass(frozen=True)
class ManifestEntry:
    folder: str  # the run directory's name
    overrides: list[str]


@dataclass(frozen=True)
class SweepManifest:
    runs: list[ManifestEntry]


def write_sweep_manifest(directory: Path, overrides: OverridesByRun) -> None:
    """Write `sweep.json` to `directory`, with the directory name and overrides of each run."""
    runs = [{"folder": run.directory.name, "overrides": run_overrides} for run, run_overrides in overrides.items()]
    write_json(directory / SWEEP_MANIFEST_FILENAME, {"format_version": FORMAT_VERSION, "runs": runs})


def find_sweep_directories(directory: Path) -> list[Path]:
    """Return `[directory]` if it is a run or contains runs, and otherwise its subdirectories that contain runs."""
    if (directory / "job.json").is_file() or _list_runs(directory):
        return [directory]
    if sweep_directories := [child for child in sorted(directory.glob("*")) if _list_runs(child)]:
        return sweep_directories
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    raise InputError(f"{directory} is not a survey or a sweep: it has no survey.json and no run directory")


def select_requested_runs(directory: Path, all_runs: bool = False) -> tuple[OverridesByRun, list[str]]:
    """Return the runs of the sweep in `directory` in job order, and notes on the omitted runs.

    With `all_runs`, or without `sweep.json`, the latest run of every other job is included.
    """
    if (directory / "job.json").is_file():
        return {Run(directory): Run(directory).job["overrides"]}, []
    existing_runs = _list_runs(directory)
    manifest_runs = _read_manifest(directory)
    requested_runs = {run: overrides for run, overrides in manifest_runs.items() if run in existing_runs}
    missing_names = [run.directory.name for run in manifest_runs if run not in requested_runs]
    notes = [f"Run directories in sweep.json are missing: {', '.join(missing_names)}."] if missing_names else []
    requested_jobs = {run.job["job"] for run in requested_runs}
    other_runs = {
        run: run.job["overrides"] for run in _select_latest_runs(existing_runs) if run.job["job"] not in requested_jobs
    }
    if all_runs or not requested_runs:
        selected_runs = requested_runs | other_runs
        oldest_first = {run: selected_runs[run] for run in existing_runs if run in selected_runs}
        return _sort_by_summary_order(directory, oldest_first), notes
    if other_runs:
        notes.append(f"The last command did not request {len(other_runs)} of the jobs here. --all-runs adds them.")
    return requested_runs, notes


def _list_runs(directory: Path) -> list[Run]:
    """Return the runs, oldest first. Hidden directories are skipped: a killed command left them incomplete."""
    job_paths = sorted(directory.glob("[!.]*/job.json"), key=lambda path: (path.stat().st_mtime, path))
    return [Run(path.parent) for path in job_paths]


def _read_manifest(directory: Path) -> OverridesByRun:
    if not (path := directory / SWEEP_MANIFEST_FILENAME).is_file():
        return {}
    manifest = read_record(path, SweepManifest, FORMAT_VERSION)
    return {Run(directory / entry.folder): entry.overrides for entry in manifest.runs}


def _select_latest_runs(runs: list[Run]) -> list[Run]:
    """Return one run per job. Among runs from different code versions, the last finished one takes precedence."""
    run_by_job: dict[str, Run] = {}
    for run in runs:
        if run.finished or not run_by_job.get(run.job["job"], run).finished:
            run_by_job[run.job["job"]] = run
    return list(run_by_job.values())


def _sort_by_summary_order(directory: Path, overrides: OverridesByRun) -> OverridesByRun:
    """Sort runs by the row order of `summary.csv`, because copying a directory loses its modification times."""
    variant_names = [
        row.get_text("variant") for path in directory.glob("summary*.csv") for row in read_table(path, ["variant"])
    ]
    if len(variant_names) < 2:  # for example, if each job was started by a separate command
        return overrides
    variant_indices = {
        run: variant_names.index(name) if name in variant_names else len(variant_names)
        for table_overrides in group_by_data_and_budget(overrides).values()
        for name, runs in group_runs_by_variant(list(table_overrides), table_overrides).items()
        for run in runs
    }
    return dict(sorted(overrides.items(), key=lambda item: variant_indices[item[0]]))
