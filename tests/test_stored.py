"""What users stored with a release opens, whole, in every later one.

Each folder of `tests/stored/` was written by the release that introduced its formats, from made-up
slides. Never regenerate one: add another.
"""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch

import bench
from bench.trials.records import Records
from bench.trials.weights import load_model
from milzoo import InputError
from milzoo.slides.provenance import Provenance

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(params=sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda p: p.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_stored_weights_and_features_give_the_recorded_predictions(stored):
    result, records = bench.rewrite(stored / "leaderboards/study"), Records(stored / "runs/study")
    trials = result.trials[result.trials.pooler.isin(result.board.info.rows)]
    assert len(trials) == 14
    for trial in trials.itertuples():
        record = records.finished(trial.key)
        predicted = bench.predict(result.folder, trial.pooler, stored / "features", device="cpu")
        probabilities = predicted.slides.set_index("slide").filter(like="p_").loc[record.bags]
        np.testing.assert_allclose(probabilities, record.predictions, atol=1e-4)
        assert record.test["cross_entropy"] == pytest.approx(trial.cross_entropy)
    assert result.sweeps["lse-sharpness"].sharpness.tolist() == [1, 2]


def test_no_stored_field_is_lost(stored):
    def kept(old, new):
        if isinstance(old, dict):
            return all(kept(value, new[key]) for key, value in old.items())
        return old == new

    records = Records(stored / "runs/study")
    for file in records.folder.glob("*.json"):
        read = json.loads(records.read(file.stem).model_dump_json())
        assert kept(json.loads(file.read_text())["record"], read)
    folder = stored / "leaderboards/study"
    before = json.loads((folder / "board.json").read_text())
    assert kept(before, bench.rewrite(folder).board.info.model_dump())
    assert Provenance.read(stored / "features/s0.h5").settings["tile"] == 64


def test_a_newer_format_is_refused(stored):
    records = Records(stored / "runs/study")
    record, board = next(records.folder.glob("*.json")), stored / "leaderboards/study/board.json"
    for file in (record, board):
        file.write_text(file.read_text().replace('"format": 1', '"format": 99', 1))
    weights = record.with_suffix(".safetensors")
    safetensors.torch.save_file({"weight": torch.zeros(1)}, weights, {"milzoo": "99 {}"})
    with h5py.File(stored / "features/s0.h5", "r+") as file:
        file.attrs["milzoo"] = json.dumps({"format": 99})
    for open_it in [
        lambda: records.read(record.stem),
        lambda: bench.rewrite(board.parent),
        lambda: load_model(weights),
        lambda: Provenance.read(stored / "features/s0.h5"),
    ]:
        with pytest.raises(InputError, match="Upgrade"):
            open_it()
