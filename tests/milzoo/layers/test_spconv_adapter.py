import sys
from importlib.util import find_spec

import pytest
import torch

import milzoo
from milzoo import testing
from milzoo.layers import spconv_adapter
from milzoo.layers.sparse_map import SparseMap
from milzoo.layers.submanifold import SubmanifoldConv
from tests.milzoo.poolers.examples import PITCH, WIDTH, assert_same_with_gradients, make_bags

needs_spconv = pytest.mark.skipif(not find_spec("spconv"), reason="spconv is not installed")


@pytest.fixture(params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@needs_spconv
@pytest.mark.parametrize("kernel", [1, 3])
def test_spconv_equals_our_convolution(kernel, threads):
    # Large enough that two threads in spconv would get in each other's way.
    bags = make_bags(5000, 1, 300, side=80, slides=2)
    grid = SparseMap(bags, (bags.coords / PITCH).long() - 40, kernel)
    x, conv = bags.features.float().requires_grad_(), spconv_adapter.SpconvConv(WIDTH, 8, kernel)
    torch.nn.init.normal_(conv.bias)
    theirs, ours = {"out": conv(x, grid)}, {"out": SubmanifoldConv.forward(conv, x, grid)}
    assert_same_with_gradients(theirs, ours, [x, *conv.parameters()], atol=1e-3, rtol=1e-4)
    assert torch.get_num_threads() == threads


@needs_spconv
def test_spconv_runs_on_one_thread(threads, monkeypatch):
    # Only some builds of spconv have the race, so equal results alone would not show the guard.
    ops, seen = spconv_adapter._ops(), []

    def watched(operation):
        return lambda *args, **kwargs: (
            seen.append(torch.get_num_threads()) or operation(*args, **kwargs)
        )

    for name in ("indice_conv", "indice_conv_backward"):
        monkeypatch.setattr(ops, name, watched(getattr(ops, name)))
    pooler = milzoo.create_pooler("sparseconvmil:backend=spconv,depth=1", WIDTH, 2)
    with torch.autocast("cpu", torch.bfloat16):
        pooler(make_bags(30)).embedding.sum().backward()
    assert seen == [1, 1]


@needs_spconv
def test_the_backend_keeps_the_contract():
    testing.check_pooler("sparseconvmil:backend=spconv,downsampling=300")


@needs_spconv
def test_a_map_too_large_for_spconv_is_refused():
    pooler = milzoo.create_pooler("sparseconvmil:backend=spconv,downsampling=1", WIDTH, 2).eval()
    bags = milzoo.Bags.from_list([torch.ones(2, WIDTH)], [[[0, 0], [50_000, 50_000]]])
    with pytest.raises(milzoo.InputError, match="too large"):
        pooler(bags)


def test_a_missing_spconv_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "spconv.pytorch.ops", None)
    spconv_adapter._ops.cache_clear()
    with pytest.raises(milzoo.InputError, match=r'pip install "\.\[spconv\]"'):
        milzoo.create_pooler("sparseconvmil:backend=spconv", WIDTH, 2)
