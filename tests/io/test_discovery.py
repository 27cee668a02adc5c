import os
from pathlib import Path

import pytest

from shipdet.errors import InputError
from shipdet.io.discovery import list_files


def test_unreadable_directory_is_an_error_unless_it_belongs_to_the_file_system(tmp_path, monkeypatch):
    scandir = os.scandir

    def scan_root_only(path):
        if Path(path) != tmp_path:
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    (tmp_path / "a.jpg").touch()
    (tmp_path / "lost+found").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scan_root_only)
        assert list_files(tmp_path) == [tmp_path / "a.jpg"]
        (tmp_path / "second-day").mkdir()
        with pytest.raises(InputError, match="second-day: Permission denied"):
            list_files(tmp_path)
