import os
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import pytest

import milzoo
from bench.executors import attempts
from milzoo import registry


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
    page = SimpleNamespace(
        write_report=lambda board, _: (board.folder / "report.html").touch(),
        write_site=lambda index: (index.folder / "index.html").touch(),
    )
    monkeypatch.setitem(sys.modules, "bench.report.page", page)


@pytest.fixture
def own_registry(monkeypatch):
    """Forget the poolers that a test registers, and the plugins that it imports."""
    milzoo.list_poolers()
    monkeypatch.setattr(registry, "_poolers", dict(registry._poolers))
    monkeypatch.setattr(sys, "path", list(sys.path))
    path, modules = set(sys.path), set(sys.modules)
    yield
    for name in set(sys.modules) - modules:
        if (
            str(Path(getattr(sys.modules[name], "__file__", None) or "/").parent)
            in set(sys.path) - path
        ):
            del sys.modules[name]


@pytest.fixture
def performed(monkeypatch):
    """The label of each trial that is really trained, in this process."""
    labels, perform = [], attempts.run_trial

    def noting(trial, *arguments):
        labels.append(trial.entrant.label)
        return perform(trial, *arguments)

    monkeypatch.setattr(attempts, "run_trial", noting)
    return labels
