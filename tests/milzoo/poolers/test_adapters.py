"""The adapters, held against the libraries called directly."""

import sys

import numpy as np
import pytest
import torch

import milzoo
from milzoo import InputError, testing
from milzoo.poolers.pyg import tile_edges
from tests.cohorts import extra_or_skip

WIDTH = 8


@pytest.fixture
def pyg():
    return extra_or_skip("torch_geometric")


@pytest.fixture
def torchmil():
    return extra_or_skip("torchmil")


def test_a_pyg_batch_comes_apart_into_the_bags(pyg):
    line = torch.tensor([[0.0, 0], [1, 0], [3, 0]])
    bags = milzoo.Bags.from_list([torch.rand(2, 4), torch.rand(3, 4)], [line[:2], line])
    batch = bags.to_pyg(tile_edges(bags, neighbours=1))
    assert torch.equal(batch.x, bags.features)
    assert batch.batch.tolist() == [0, 0, 1, 1, 1]
    assert torch.equal(batch[1].pos, line)
    assert sorted(batch[1].edge_index.T.tolist()) == [[0, 1], [1, 0], [1, 2], [2, 1]]
    assert milzoo.Bags.from_list([line]).to_pyg().pos is None
    with pytest.raises(InputError, match="two bags"):
        bags.to_pyg(torch.tensor([[0], [4]]))


def test_aggregations_equal_the_built_in_poolers(pyg):
    bags = testing.Case("mean", WIDTH).bags(7, 1, 30)
    pooler = milzoo.create_pooler("pyg-aggr:name=MultiAggregation,aggrs=[mean,max]", WIDTH, 2)
    expected = [milzoo.create_pooler(name, WIDTH, 2)(bags).embedding for name in ("mean", "max")]
    torch.testing.assert_close(pooler(bags).embedding, torch.cat(expected, 1))
    assert pooler.out_features == 2 * WIDTH


def test_a_convolution_reaches_as_far_as_its_layers(pyg):
    tiles, line = torch.randn(6, WIDTH, requires_grad=True), [[x * x, 0] for x in range(6)]
    pooler = milzoo.create_pooler("pyg-conv:name=GCNConv,layers=2,neighbours=1", WIDTH, 2)
    pooler(milzoo.Bags.from_list([tiles], [line])).scores[0].backward()
    assert tiles.grad.any(1).tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    "spec",
    [
        *(
            f"pyg-aggr:name={name}"
            for name in ("Set2Set", "LSTMAggregation", "DeepSetsAggregation")
        ),
        *(
            f"pyg-conv:name={name}"
            for name in ("EdgeConv", "GENConv", "GCN2Conv", "GATConv,heads=2")
        ),
    ],
)
def test_other_operators_meet_the_contract(pyg, spec):
    assert testing.failures(testing.Case(spec, WIDTH)) == {}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("pyg-conv:name=GAT2Conv", "Did you mean 'GATv2Conv'"),
        ("pyg-conv:haeds=2", "Did you mean 'heads'"),
        ("pyg-conv:name=PointNetConv", r"takes \(x, pos, edge_index\)"),
        ("pyg-conv:name=GINEConv", "such as those of edges"),
        ("pyg-aggr:name=MLPAggregation", "needs max_num_elements"),
        ("torchmil:model=VAEABMIL", "needs feat_ext"),
    ],
)
def test_what_cannot_work_says_why(pyg, torchmil, spec, message):
    with pytest.raises(InputError, match=message):
        milzoo.create_pooler(spec, WIDTH, 2)


@pytest.mark.parametrize(
    "model", ["ABMIL,gated=true", "CLAM_SB", "DSMIL", "SmoothABMIL", "PatchGCN"]
)
def test_torchmils_predictions_and_losses_are_its_own(torchmil, model):
    from torchmil.utils import build_adj, normalize_adj

    case = testing.Case(f"torchmil:model={model}", WIDTH)
    pooler, bag, label = case.pooler(), case.bags(30), torch.tensor([1])
    edges, weights = build_adj(bag.coords.numpy() / bag.pitch, dist_thr=1.5)
    adjacency = torch.zeros(1, 30, 30)
    adjacency[0, *edges] = torch.from_numpy(normalize_adj(edges, weights, 30).astype(np.float32))
    graph = {"adj": adjacency} if pooler.needs_coords else {}
    logit, scores = pooler.model.predict(
        bag.features[None], **({} if model == "SmoothABMIL" else graph), return_inst_pred=True
    )
    pooled = pooler(bag)
    torch.testing.assert_close([pooled.logits.diff()[0], pooled.scores], [logit, scores[0]])

    pooled, targets = pooler.train()(bag), milzoo.Targets(label, bag)
    total = targets.loss(pooled.logits) + sum(pooler.losses(pooled, targets).values())
    _, expected = pooler.model.compute_loss(label, bag.features[None], **graph)
    torch.testing.assert_close(total, sum(expected.values()))


@pytest.mark.parametrize("model", ["DTFDMIL", "GTP,att_dim=8,n_clusters=3", "CAMIL,n_landmarks=4"])
def test_torchmils_unusual_models_meet_the_contract(torchmil, model):
    assert testing.failures(testing.Case(f"torchmil:model={model}", WIDTH)) == {}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, r'is not installed. Install it with `pip install ".\[pyg\]"`'),
        ("raise OSError('undefined\\nsymbol')", "fails to import with torch .*undefined symbol"),
    ],
)
def test_a_missing_or_broken_library_is_named_in_one_line(tmp_path, monkeypatch, code, message):
    for name in [name for name in sys.modules if name.startswith("torch_geometric")]:
        monkeypatch.delitem(sys.modules, name)
    if code:
        (tmp_path / "torch_geometric.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)
    else:
        monkeypatch.setitem(sys.modules, "torch_geometric", None)
    with pytest.raises(InputError, match=message):
        milzoo.create_pooler("pyg-aggr", WIDTH, 2)
