import subprocess
import sys

import pytest
import torch

import milzoo
from milzoo import InputError, testing
from milzoo.embedders import create_embedder
from milzoo.model import Model
from milzoo.options import format_spec, parse_spec

pytestmark = pytest.mark.usefixtures("own_registry")


def test_a_function_of_one_bag_is_a_pooler_with_options():
    @milzoo.register_pooler("quantiles")
    def quantiles(tiles, q: float = 0.5):
        return torch.cat([tiles.quantile(q, dim=0), tiles.mean(0)])

    pooler = milzoo.create_pooler("quantiles:q=1", in_features=1, num_classes=2)
    bags = milzoo.Bags.from_list([[[1.0], [3.0]], [[5.0]]])
    assert pooler.out_features == 2
    assert pooler(bags).embedding.tolist() == [[3, 2], [5, 5]]
    testing.check_pooler("quantiles")


def test_a_function_sees_a_patients_slides_far_apart():
    @milzoo.register_pooler("nearest", needs_coords=True)
    def nearest(tiles, coords):
        return torch.pdist(coords).min()

    coords = [[0, 0], [9, 0], [0, 0], [9, 0]]
    bags = milzoo.Bags.from_list([torch.ones(4, 1)], [coords], 9, slides=[[0, 0, 1, 1]])
    assert milzoo.create_pooler("nearest", 1, 2)(bags).embedding.item() == 9


def test_a_repeated_name_is_refused():
    with pytest.raises(InputError, match="'mean' is taken"):
        milzoo.register_pooler("mean")(lambda tiles: tiles.sum(0))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("atention", "Did you mean 'attention'"),
        ("attention:hiden=3", "Did you mean 'hidden'"),
        ("attention:hidden=0", "hidden=0: Input should be greater than 0"),
        ("attention:hidden", "option=value"),
        ("lse:sharpness=NaN", "finite"),
        ("mean:out_features=3", "Valid: none"),
    ],
)
def test_a_wrong_spec_says_what_is_wrong(spec, message):
    with pytest.raises(InputError, match=message):
        milzoo.create_pooler(spec, 4, 2)


def test_specs_read_back():
    options = {"a": [64, 32], "b": 1e-05, "c": None, "d": True, "e": "max"}
    assert parse_spec(format_spec("x", options)) == ("x", options)
    assert parse_spec("x:a=.5,b=[mean,2.],c=1..2")[1] == {"a": 0.5, "b": ["mean", 2], "c": "1..2"}


def test_an_installed_package_announces_its_poolers(tmp_path):
    (tmp_path / "lab.py").write_text(
        "import milzoo\nmilzoo.register_pooler('lab-sum')(lambda tiles: tiles.sum(0))"
    )
    info = tmp_path / "lab-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: lab\nVersion: 1.0")
    (info / "entry_points.txt").write_text("[milzoo.poolers]\nlab = lab")
    script = (
        f"import sys, milzoo; sys.path.append({str(tmp_path)!r}); print(*milzoo.list_poolers());"
        "print(*{'bench', 'scipy', 'pandas'} & set(sys.modules))"
    )
    poolers, heavy = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "lab-sum" in poolers.split()
    assert heavy == ""


def test_a_pooler_with_logits_of_its_own_needs_no_embedding_and_no_head():
    @milzoo.register_pooler("first-two")
    def first_two(tiles):
        return milzoo.Pooled(logits=tiles.mean(0)[:2])

    bags = milzoo.Bags.from_list([[[1.0, 2, 3], [3, 4, 5]], [[5.0, 6, 7]]])
    for name, head in [("mean", 3 * 2 + 2), ("first-two", 0)]:
        model = Model(create_embedder("unscaled", 3, [], 0), milzoo.create_pooler(name, 3, 2))
        logits, _, _ = model(bags)
        assert model.head_parameters == head
    assert logits.tolist() == [[2, 3], [5, 6]]
    assert testing.failures(testing.Case("first-two")) == {}
