"""Editing one pooler reruns its trials and no others."""

import sys

import pytest

from bench import sources
from bench.entrants import Entrant
from bench.plugins import load_plugin
from milzoo import InputError, registry
from tests.cohorts import make_trial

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
    def forward(self, bags):
        return milzoo.create_pooler("other", 1, 2)(bags)
'''
NAMES = ["one", "heir", "other", "wrapper", "mean"]


def digests(folder, plugin=PLUGIN, tools="GAIN = 2"):
    """As a new process would find them."""
    (folder / "lab.py").write_text(plugin)
    (folder / "lab_tools.py").write_text(tools)
    sys.modules.pop("lab", None)
    for name in NAMES[:-1]:
        registry._poolers.pop(name, None)
    sources._read.cache_clear()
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


def test_a_file_that_an_option_names_counts_by_its_content(tmp_path):
    @registry.register_pooler("primed")
    def primed(tiles, prior: str = ""):
        return tiles.mean(0)

    def key(content):
        (tmp_path / "prior.txt").write_text(content)
        return make_trial(tmp_path, f"primed:prior={tmp_path}/prior.txt").key

    assert key("a") == key("a") != key("bc")


def test_a_built_in_pooler_rests_on_its_layers_and_on_no_other_pooler():
    modules = set(sources._sources(registry.pooler_class("flow-mil"))[0])
    assert {"milzoo.layers.flow", "milzoo.segment", "milzoo.bags"} <= modules
    assert {name for name in modules if "poolers." in name or "torch" in name} == {
        "milzoo.poolers.flow_mil"
    }


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("broken.py", "x = 1\nx / 0", "broken.py failed to load at line 2. ZeroDivisionError"),
        ("random.py", "", "a module called 'random' exists already"),
        ("v1.2.py", "", "Rename the plugin"),
    ],
)
def test_a_plugin_that_cannot_be_loaded_says_why(tmp_path, name, code, message):
    (tmp_path / name).write_text(code)
    with pytest.raises(InputError, match=message):
        load_plugin(tmp_path / name)
