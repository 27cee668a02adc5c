"""`version_1.tar.xz` holds files written by commit 589270c, and that commit's outputs for them in `reference/`.

Users hold such files. If a test here fails, add a migration; do not regenerate or edit the fixtures.
"""

import shutil
import tarfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from shipdet.cli import app

ARCHIVE_PATH = Path(__file__).with_name("version_1.tar.xz")
STORED_ROOT = "/fixtures"  # the directory that the stored absolute paths start with


@pytest.fixture(scope="session")
def extracted_directory(tmp_path_factory):
    """The archive's content. Do not modify it."""
    directory = tmp_path_factory.mktemp("extracted")
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def fixture_directory(extracted_directory, tmp_path, monkeypatch):
    """A writable copy of the fixtures, as if written in place, which is also the working directory."""
    directory = shutil.copytree(extracted_directory, tmp_path / "version_1")
    for path in [*directory.rglob("config.yaml"), *directory.rglob("survey.json")]:
        path.write_bytes(path.read_bytes().replace(STORED_ROOT.encode(), directory.as_posix().encode()))
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def run_cli():
    """Run a `shipdet` subcommand in this process, and return its output."""

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run
