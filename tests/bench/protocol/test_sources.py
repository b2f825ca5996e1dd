"""Editing one pooler reruns its trials and no others."""

import sys
from types import ModuleType

import pytest

from bench.protocol import sources
from bench.protocol.entrants import Entrant
from bench.protocol.plugins import load_plugin
from milzoo import InputError, registry
from tests.cohorts import make_trial, run

pytestmark = pytest.mark.usefixtures("own_registry")

PLUGIN = '''
import milzoo

@milzoo.register_pooler("one")
class One(milzoo.Pooler):
    """Words."""
    def pool(self, tiles):
        from lab_tools import GAIN
        return GAIN * tiles.mean(0)

@milzoo.register_pooler("heir")
class Heir(One):
    order_dependent = False

@milzoo.register_pooler("other")
def other(tiles):
    return tiles.amax(0)

@milzoo.register_pooler("wrapper")
class Wrapper(milzoo.Pooler):
    def __init__(self, in_features, num_classes, base="other"):
        super().__init__(in_features, num_classes)
        self.forward = milzoo.create_pooler(base, in_features, num_classes).forward
'''
NAMES = ["one", "heir", "other", "wrapper", "mean"]


def digests(folder, plugin=PLUGIN, tools="GAIN = 2"):
    """As a new process would find them."""
    (folder / "lab.py").write_text(plugin)
    (folder / "lab_tools.py").write_text(tools)
    sys.modules.pop("lab", None)
    for name in NAMES[:-1]:
        registry._poolers.pop(name, None)
    sources._own_module.cache_clear()
    assert load_plugin(folder / "lab.py") == sorted(NAMES[:-1])
    return {name: Entrant.parse(name).source for name in NAMES}


@pytest.mark.parametrize(
    ("edit", "changed"),
    [
        ({"plugin": PLUGIN.replace("Words.", "Other words.") + "# A comment\n"}, set()),
        ({"plugin": PLUGIN.replace("tiles.mean(0)", "tiles.sum(0)")}, {"one", "heir"}),
        ({"plugin": PLUGIN.replace("= False", "= True")}, {"heir"}),
        ({"plugin": PLUGIN.replace("amax(0)", "amin(dim=0)")}, {"other", "wrapper"}),
        ({"plugin": PLUGIN + "SHARED = 1\n"}, {"one", "heir", "other", "wrapper"}),
        ({"tools": "GAIN = 30"}, {"one", "heir"}),
    ],
)
def test_an_edit_changes_the_keys_that_it_should(tmp_path, edit, changed):
    before, after = digests(tmp_path), digests(tmp_path, **edit)
    assert {name for name in NAMES if before[name] != after[name]} == changed


def test_a_pooler_that_an_option_names_counts(tmp_path):
    def source(plugin):
        digests(tmp_path, plugin)
        return Entrant.parse("wrapper:base=one").source

    assert source(PLUGIN) != source(PLUGIN.replace("tiles.mean(0)", "tiles.sum(0)"))


@pytest.mark.usefixtures("no_report")
def test_an_edit_reaches_a_running_python_or_is_refused(tmp_path, performed):
    code = "import milzoo\n@milzoo.register_pooler('live')\ndef live(tiles): return tiles.%s(0)"
    plugin, losses = tmp_path / "live.py", []
    for reduction in ("sum", "amax"):
        plugin.write_text(code % reduction)
        losses.append(run(tmp_path, ["live"], plugins=[plugin]).trials.cross_entropy.sum())
    assert len(performed) == 6
    assert losses[0] != losses[1]
    plugin.write_text(code % "nanmean")
    with pytest.raises(InputError, match=r"live\.py was edited after 'live' was imported"):
        run(tmp_path, ["live"])


@pytest.mark.parametrize("saved", [False, True], ids=["notebook", "script"])
def test_a_global_that_changes_between_runs_changes_the_key(tmp_path, monkeypatch, saved):
    code = "import milzoo\n@milzoo.register_pooler('main')\ndef f(t): return GAIN * t.mean(0)"
    main = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    if saved:
        main.__file__ = str(tmp_path / "script.py")
        (tmp_path / "script.py").write_text(code)
    exec(code, vars(main))
    found = []
    for main.GAIN in (1, 2, 1):
        found.append(Entrant.parse("main").source)
    assert found[0] == found[2] != found[1]


def test_a_plugin_may_import_its_poolers_and_keep_types_for_the_checker(tmp_path):
    (tmp_path / "front.py").write_text("import typed")
    (tmp_path / "typed.py").write_text(
        "from __future__ import annotations\nimport milzoo\n@milzoo.register_pooler('typed')\n"
        "def f(t: Tensor, sizes: Sequence[int] = (), gain: float = 1) -> Tensor: return t.mean(0)"
    )
    assert load_plugin(tmp_path / "front.py") == load_plugin(tmp_path / "front.py") == ["typed"]
    assert Entrant.parse("typed:sizes=[1,2],gain=.5").options == {"sizes": [1, 2], "gain": 0.5}
    with pytest.raises(InputError, match="valid number"):
        Entrant.parse("typed:gain=high")


def test_a_file_that_an_option_names_counts_by_its_content(tmp_path):
    @registry.register_pooler("primed")
    def primed(tiles, prior: str = ""):
        return tiles.mean(0)

    def key(content):
        (tmp_path / "prior.txt").write_text(content)
        return make_trial(tmp_path, f"primed:prior={tmp_path}/prior.txt").key

    assert key("a") == key("a") != key("bc")


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("broken.py", "x = 1\nx / 0", r"ZeroDivisionError.*broken.py, line 2\)"),
        ("typo.py", "x = 1\n\ndef f(:", r"SyntaxError.*typo.py, line 3\)"),
        ("random.py", "", "a module called 'random' exists already"),
        ("v1.2.py", "", "Rename the plugin"),
    ],
)
def test_a_plugin_that_cannot_be_loaded_says_why(tmp_path, name, code, message):
    (tmp_path / name).write_text(code)
    with pytest.raises(InputError, match=message):
        load_plugin(tmp_path / name)
