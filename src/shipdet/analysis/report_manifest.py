"""Replacement of earlier output files, with backups of those that the user modified."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from shipdet.errors import wrap_write_errors
from shipdet.utils.files import compute_file_digest, format_timestamp, write_json
from shipdet.utils.serialization import read_record

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST_FILENAME = "report.json"


@dataclass(frozen=True)
class ReportManifest:
    files: dict[str, str]  # the digest of each file, by its path relative to the report's directory


def back_up_file(path: Path, directory: Path) -> None:
    """Move `path`, if it exists, to `directory/earlier`, with its modification time appended to the name."""
    if path.exists():
        modified_time = format_timestamp(datetime.fromtimestamp(path.stat().st_mtime))
        backup_stem = "-".join([*path.relative_to(directory).parent.parts, path.stem, modified_time])
        (directory / "earlier").mkdir(exist_ok=True)
        path.rename(directory / "earlier" / f"{backup_stem}{path.suffix}")


@contextmanager
def stage_report_files(output_directory: Path) -> Iterator[Path]:
    """Yield an empty staging directory. On success, its files replace the previous report in `output_directory`.

    A file that would be overwritten is backed up if it differs from the previous report's manifest.
    """
    previous_digests = _read_manifest(output_directory / MANIFEST_FILENAME)
    with wrap_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output_directory, prefix=".") as temporary:
            staging_directory = Path(temporary)
            yield staging_directory
            new_digests = _compute_digests(staging_directory, "**/*")
            for name, digest in _compute_digests(
                output_directory, "report.html", "tables/**/*", "figures/**/*"
            ).items():
                if digest in (previous_digests.get(name), new_digests.get(name)):
                    (output_directory / name).unlink()
                elif name in new_digests:
                    back_up_file(output_directory / name, output_directory)
                    logger.info(
                        "%s was modified, so it is kept in %s", output_directory / name, output_directory / "earlier"
                    )
            for name in new_digests:
                (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
                (staging_directory / name).replace(output_directory / name)
            write_json(output_directory / MANIFEST_FILENAME, {"format_version": FORMAT_VERSION, "files": new_digests})


def _compute_digests(directory: Path, *patterns: str) -> dict[str, str]:
    paths = sorted(path for pattern in patterns for path in directory.glob(pattern) if path.is_file())
    return {path.relative_to(directory).as_posix(): compute_file_digest(path) for path in paths}


def _read_manifest(manifest_path: Path) -> dict[str, str]:
    return read_record(manifest_path, ReportManifest, FORMAT_VERSION).files if manifest_path.exists() else {}
