from pathlib import Path

import pytest

import bench
from milzoo.data.workspace import Workspace
from milzoo.slides.settings import Preparation
from tests.slides import ENCODER, write_weights


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture
def settings(weights):
    return Preparation(encoder=ENCODER, weights=weights, tile=64, precision="fp32")


@pytest.fixture(scope="session")
def suite_on(weights):
    """A built-in suite with the tiny encoder, and a budget of a fraction of a second."""

    def load(name, folder, **data):
        prepare = {"encoder": ENCODER, "weights": weights, "precision": "fp32"}
        quick = {"train.epochs": 2, "split.repeats": 1, "model.width": 8}
        suite = bench.Suite.load(name, folder).updated(quick | {"data.prepare": prepare})
        return suite.updated({"data": data})

    return load


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """Relative, as it is under the default `--out`."""
    monkeypatch.chdir(tmp_path)
    return Workspace(Path("cache"))
