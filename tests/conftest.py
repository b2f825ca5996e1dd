import os
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import pytest


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """`real_data("tcga32")` unzips `$MILZOO_TEST_DATA/tcga32.zip` once, or skips the test."""

    @cache
    def unzip(name):
        folder = os.environ.get("MILZOO_TEST_DATA")
        if not folder:
            pytest.skip("MILZOO_TEST_DATA does not name a folder of real data")
        target = tmp_path_factory.mktemp(name)
        with ZipFile(Path(folder) / f"{name}.zip") as archive:
            archive.extractall(target)
        return target

    return unzip


@pytest.fixture
def no_report(monkeypatch):
    """Leave out `report.html`, which takes longer to draw than small trials take to run."""
    page = SimpleNamespace(write_report=lambda board, _: (board.folder / "report.html").touch())
    monkeypatch.setitem(sys.modules, "bench.report.page", page)
