"""A registered model from its guide to new slides: workers, edits, notebooks and `bench check`."""

import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

import bench
import milzoo
from bench.cli import main
from bench.protocol import sources
from bench.protocol.entrants import Entrant
from bench.protocol.plugins import load_plugin
from milzoo import InputError, registry
from tests import formats
from tests.cohorts import QUICK, make_suite, run

pytestmark = pytest.mark.usefixtures("no_report", "own_registry")

GUIDE = (Path(__file__).parents[2] / "docs/port-a-model.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", GUIDE, re.M | re.S)
FILES = {found[1]: code for _, code in BLOCKS if (found := re.match(r"# (\w+\.py)\n", code))}
MODEL, PORT = FILES["my_mil.py"], FILES["port.py"]
# It changes nothing on bags as small as those that the identity and the weights are tested on.
LARGE_BAGS = MODEL.replace("self.embed(x)", "self.embed(x[:, :5000])")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slides = formats.make_slides(count=32)
    formats.clam(tmp_path / "feats", slides)
    formats.write_labels(tmp_path / "sheet.xlsx", slides)
    restart(FILES)


def restart(files):
    """Write the files, and forget what a new process would not know."""
    for name, code in files.items():
        Path(name).write_text(code)
    for name in FILES:
        sys.modules.pop(Path(name).stem, None)
    for name in ("my-mil", "other"):
        registry._poolers.pop(name, None)
    sources._own_module.cache_clear()


def test_the_guide(capsys):
    quick = shlex.split("--workers 0 --device cpu --set train.epochs=1 split.repeats=1")
    for language, code in BLOCKS:
        if language == "python" and code not in FILES.values():
            exec(code, {})
        elif language == "sh":
            for words in map(shlex.split, code.splitlines()):
                assert main(words[3:] + quick * (words[3] == "run")) == 0
        elif language == "text":
            assert code in capsys.readouterr().out
    board = pd.read_csv("leaderboards/sheet/leaderboard.csv", index_col="pooler")
    assert board.trials["my-mil"] == board.trials["attention"] == 5


def test_weights_from_a_worker_predict_until_the_models_file_is_edited(tmp_path):
    suite = bench.Suite.from_files("feats", "sheet.xlsx").updated(QUICK)
    result = run(tmp_path, ["my-mil"], suite, workers=1, plugins=["port.py"])

    def predict():
        return bench.predict(result.folder, "my-mil", "feats", fold=0, plugins=["port.py"]).slides

    recorded = result.predictions.query("pooler == 'my-mil' and fold == 0").set_index("bag")
    again = predict().set_index("slide").loc[recorded.index]
    np.testing.assert_allclose(again.filter(like="p_"), recorded.filter(like="p_"), atol=1e-5)
    restart({"my_mil.py": LARGE_BAGS})
    with pytest.raises(InputError, match="has changed since"):
        predict()


OTHER = """
from torch.nn import Linear
class Other(MyMIL): pass
milzoo.register_model("other", lambda d, c: Other(d, c, Linear(1, 9).in_features))
"""
HIDDEN = PORT.replace("from my_mil import MyMIL", "MyMIL = __import__('my_mil').MyMIL")
WRAPPED = PORT.replace("milzoo.register", "def add(): milzoo.register") + "add()"


@pytest.mark.parametrize(
    ("port", "edit", "reruns"),
    [
        (PORT, {"my_mil.py": MODEL + "# A comment"}, False),
        (PORT, {"port.py": PORT + OTHER}, False),
        (PORT, {"port.py": PORT.replace("num_classes))", "num_classes, 9))")}, True),
        (PORT, {"my_mil.py": LARGE_BAGS}, True),
        (HIDDEN, {"my_mil.py": LARGE_BAGS}, True),
        (WRAPPED, {}, False),
        (WRAPPED, {"my_mil.py": LARGE_BAGS}, True),
        (MODEL + OTHER.join(PORT.split("from my_mil import MyMIL")), {}, False),
    ],
    ids=range(8),
)
def test_the_identity_follows_the_users_files(port, edit, reruns):
    def source(files):
        restart(files)
        load_plugin("port.py")
        return Entrant.parse("my-mil").source

    assert (source({"port.py": port}) != source(edit)) == reruns


@pytest.mark.parametrize("in_notebook", [False, True])
def test_a_worker_that_holds_an_older_model_knows_it(tmp_path, monkeypatch, in_notebook):
    def register():
        registry._poolers.pop("my-mil", None)
        sys.modules.pop("port", None)
        exec(PORT, vars(sys.modules["__main__"])) if in_notebook else load_plugin("port.py")
        return Entrant.parse("my-mil")

    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
    sys.path.append(str(tmp_path))
    register()
    old = sys.modules["my_mil"], dict(sources._imported)
    restart({"my_mil.py": LARGE_BAGS})
    source = (entrant := register()).source
    assert sources.has_code(entrant.cls, {}, source)
    sys.modules["my_mil"] = old[0]
    monkeypatch.setattr(sources, "_imported", old[1])
    assert not sources.has_code(register().cls, {}, source)


def test_a_notebook_follows_the_models_file_and_its_own_cells(tmp_path, monkeypatch):
    notebook = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    sys.path.append(str(tmp_path))
    exec(PORT, vars(notebook))
    before = Entrant.parse("my-mil").source
    assert Entrant.parse("my-mil").source == before
    Path("my_mil.py").write_text(LARGE_BAGS)
    with pytest.raises(InputError, match=r"my_mil\.py was edited"):
        run(tmp_path, ["my-mil"])
    exec(MODEL + PORT.replace("from my_mil import MyMIL", ""), vars(notebook))
    suite = make_suite().updated({"train.epochs": 20, "train.precision": "bf16"})
    result = run(tmp_path, ["my-mil"], suite, workers=1)
    assert result.leaderboard.set_index("pooler").auc_mean["my-mil"] > 0.9


@pytest.mark.parametrize(
    ("old", "new", "flags", "status", "message"),
    [
        ("hidden, n_classes)", "hidden, 1)", "", 0, "On 3 classes, it is not applicable"),
        ("hidden, n_classes)", "hidden, 1)", "--classes 3", 2, "gives 1 logit"),
        ("Linear(dim,", "Linear(1024,", "", 2, "my_mil.py, line 13)"),
        ("Linear(dim,", "Linear(1024,", "--width 1024", 0, "meets the contract"),
        ("nn.ReLU()", "nn.Relu()", "", 2, "my_mil.py, line 8)"),
        ("nn.ReLU()", "nn.ReLU()", "", 0, "could replay its steps"),
        ("self.embed(x)", "self.embed(x * (x.max().item() < 99))", "", 0, "cannot replay"),
        ("nn.ReLU()", "nn.ReLU()", "--classes 1", 2, "--classes must be"),
        ("self.embed(x)", "self.embed(x).detach() / x.std(1).sum()", "", 1, "identical tiles"),
    ],
)
def test_check(capsys, old, new, flags, status, message):
    restart({"my_mil.py": MODEL.replace(old, new)})
    assert main(f"check my-mil --plugin port.py {flags}".split()) == status
    assert message in "".join(capsys.readouterr())


def test_check_fails_a_model_that_wrongly_declares_replay(capsys):
    reads = MODEL.replace("self.embed(x)", "self.embed(x * (x.max().item() < 99))")
    declared = PORT.replace("num_classes))", "num_classes), replayable=True)")
    restart({"my_mil.py": reads, "port.py": declared})
    assert main(["check", "my-mil", "--plugin", "port.py"]) == 1
    assert "declares `replayable`, but its step needs the values" in capsys.readouterr().out


def test_the_embedders_settings_are_neither_tuned_nor_swept_on_raw_features(tmp_path, caplog):
    load_plugin("port.py")
    suite = make_suite().updated(QUICK)
    with caplog.at_level("INFO"):
        run(tmp_path, ["my-mil"], suite, tune=2)
    assert "Tuning my-mil searches train.lr, train.weight_decay." in caplog.text
    with pytest.raises(InputError, match="with no embedder"):
        bench.sweep(suite, "my-mil", {"model.width": [8, 16]}, out=tmp_path)


def test_list_shows_the_paper_the_tasks_and_the_need_for_coordinates(capsys):
    load_plugin("port.py")
    milzoo.register_model(
        "other",
        sys.modules["my_mil"].MyMIL,
        forward=lambda model, tiles, coords: model(tiles),
        tasks=["survival"],
        paper="Roe, 2027",
    )
    assert main(["list", "poolers"]) == 0
    row = r"other +Needs coordinates\. +Roe, 2027 +survival +hidden=64"
    assert re.search(row, capsys.readouterr().out)
