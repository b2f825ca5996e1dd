"""A result is reused, ranked or applied only with the code that made it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import bench
import milzoo
from bench.training.lanes import Lane
from bench.trials import running
from milzoo import InputError, errors, segment
from milzoo.layers.dense import Dense
from milzoo.model import Model
from milzoo.poolers.graph_cnn import GraphCNN
from tests import formats
from tests.cohorts import QUICK, make_suite, make_trial, run

pytestmark = pytest.mark.usefixtures("no_report", "own_registry")

PLUGIN = """
import json, pathlib
import milzoo, scipy.special

K = json.loads(pathlib.Path(__file__).with_name("k.json").read_text())

@milzoo.register_pooler("mine")
def mine(tiles, gain: float = 1.0):
    return gain * float(scipy.special.expit(1)) * tiles.topk(min(K, len(tiles)), 0).values.mean(0)
"""


@pytest.fixture
def plugin(tmp_path):
    """Writes the plugin, as a new process would find it."""

    def write(code=PLUGIN, k=2):
        sys.modules.pop("mine", None)
        milzoo.registry._poolers.pop("mine", None)
        (tmp_path / "k.json").write_text(json.dumps(k))
        (tmp_path / "mine.py").write_text(code)
        bench.protocol.plugins.load_plugin(tmp_path / "mine.py")
        return [tmp_path / "mine.py"]

    return write


def scaled(function, factor):
    return lambda *arguments, **keywords: factor * function(*arguments, **keywords)


def edit(monkeypatch, what):
    forward, losses = Model.forward, GraphCNN.losses
    edits = {
        "embedder": (Dense, "forward", scaled(Dense.forward, 1.01)),
        "model": (Model, "forward", lambda *a: (2 * (out := forward(*a))[0], *out[1:])),
        "segment": (segment, "softmax", scaled(segment.softmax, 1.01)),
        "a loss": (GraphCNN, "losses", lambda *a: losses(*a) | {"link": losses(*a)["link"] / 2}),
        "a message": (errors, "some", lambda *a: "reworded"),
    }
    monkeypatch.setattr(*edits[what])


@pytest.mark.parametrize(
    ("what", "changed"),
    [
        ("embedder", {"max", "attention", "graph-cnn"}),
        ("model", {"max", "attention", "graph-cnn"}),
        ("segment", {"attention"}),
        ("a loss", {"graph-cnn"}),
        ("a message", set()),
    ],
)
def test_an_edit_changes_the_keys_of_the_poolers_that_it_acts_on(
    tmp_path, monkeypatch, what, changed
):
    before = {name: make_trial(tmp_path, name).key for name in ("max", "attention", "graph-cnn")}
    edit(monkeypatch, what)
    assert {name for name in before if make_trial(tmp_path, name).key != before[name]} == changed


def test_a_plugins_key_follows_its_constants_and_its_libraries(tmp_path, monkeypatch, plugin):
    def key(**changes):
        plugin(**changes)
        return make_trial(tmp_path, "mine").key

    first = key()
    assert key(code=PLUGIN + "# A comment") == first
    # The last two take every tile of a small bag, and differ only on a large one.
    assert len({first, key(k=3), key(k=5000), key(k=9000)}) == 4
    monkeypatch.setattr("scipy.special.expit", lambda x: 0.5)
    assert key() != first


def test_another_kind_of_cpu_gets_the_same_identities(tmp_path):
    script = (
        "import sys, pathlib, milzoo; from tests.cohorts import make_suite, make_trial\n"
        "for name in sys.argv[2:]:\n"
        "    print(make_trial(pathlib.Path(sys.argv[1]), name, make_suite(coords=True)).code)"
    )
    names = ["attention", "flow-mil", "graph-cnn", "sparseconvmil", "transmil"]
    plain = os.environ | {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE"}
    command, root = [sys.executable, "-c", script, tmp_path, *names], Path(__file__).parents[3]
    there = subprocess.check_output(command, env=plain, text=True, cwd=root).split()
    assert there == [make_trial(tmp_path, name, make_suite(coords=True)).code for name in names]


def test_identifying_code_leaves_the_callers_torch_alone(tmp_path):
    state = torch.get_rng_state()
    make_trial(tmp_path, "transmil")
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_default_dtype() == torch.float32


def outdated(result):
    return {name for name, row in result.board.info.rows.items() if row.outdated}


def test_rows_of_an_edited_plugin_are_set_apart_until_they_are_rerun(tmp_path, plugin):
    run(tmp_path, ["mine", "mine:gain=2", "mean"], plugins=plugin())
    result = run(tmp_path, ["mine"], plugins=plugin(k=1))
    assert outdated(result) == {"mine:gain=2"}
    assert set(result.predictions.pooler) == {"mine", "mean"}
    assert outdated(run(tmp_path, ["mine:gain=2"])) == set()


def test_rows_of_an_edited_embedder_are_set_apart_also_without_their_plugin(
    tmp_path, monkeypatch, plugin
):
    run(tmp_path, ["mine", "mean"], plugins=plugin())
    del milzoo.registry._poolers["mine"]
    shutil.rmtree(tmp_path / "runs")
    assert outdated(run(tmp_path, ["max"])) == set()
    edit(monkeypatch, "embedder")
    assert outdated(run(tmp_path, ["max"])) == {"mine", "mean"}


def test_a_worker_with_other_code_fails_the_trial(tmp_path, monkeypatch):
    trial = make_trial(tmp_path, "attention")
    monkeypatch.setattr(running, "current_code", set())
    edit(monkeypatch, "segment")
    with pytest.raises(RuntimeError, match="was edited"):
        running.run_trial(trial, Lane(torch.device("cpu")))


def test_weights_do_not_go_into_edited_code(tmp_path, monkeypatch, plugin):
    slides = formats.make_slides(count=24)
    formats.write_labels(tmp_path / "labels.csv", slides)
    features = formats.npz(tmp_path / "features", slides)
    suite = bench.Suite.from_files(features, tmp_path / "labels.csv").updated(QUICK)
    folder = run(tmp_path, ["mine", "attention"], suite, plugins=plugin()).folder
    before = bench.predict(folder, "mine", features).slides
    plugin(code=PLUGIN + "# A comment")
    assert bench.predict(folder, "mine", features).slides.equals(before)

    plugin(k=1)
    with pytest.raises(InputError, match="The code of 'mine' has changed"):
        bench.predict(folder, "mine", features)
    plugin()
    monkeypatch.setattr("scipy.special.expit", lambda x: -0.7)
    edit(monkeypatch, "segment")
    for pooler in ("mine", "attention"):
        with pytest.raises(InputError, match=f"The code of '{pooler}' has changed"):
            bench.predict(folder, pooler, features)
    del milzoo.registry._poolers["mine"]
    with pytest.raises(InputError, match=r"Add --plugin .*mine\.py"):
        bench.predict(folder, "mine", features)
