from dataclasses import replace

import pytest
import torch

import milzoo
from milzoo.layers import graph
from tests.milzoo.poolers.examples import make_bags, make_pooler


def dense(bags):
    return make_pooler("graph-cnn").build_graph(bags).sum(torch.eye(len(bags.features)))


@pytest.mark.parametrize("coords", [True, False])
def test_edges_are_mutual_and_stay_on_one_slide(coords):
    bags = make_bags(40, 5, 1, 30, coords=coords, slides=3)
    a, same_slide = dense(bags), bags.slide_index[:, None] == bags.slide_index
    assert torch.equal(a, a.T)
    assert not a[~same_slide].any()
    assert (a.sum(1) >= same_slide.sum(1).clamp_max(9)).all()


def test_ties_on_a_large_slide_do_not_follow_the_order_of_the_tiles():
    bags = make_bags(900, side=40)
    bags, order = replace(bags, coords=bags.coords + 150_000), torch.randperm(900)
    shuffled = replace(bags, coords=bags.coords[order])
    assert torch.equal(dense(shuffled), dense(bags)[order][:, order])


def test_chunks_do_not_change_the_feature_graph(monkeypatch):
    bags = make_bags(50, 31, coords=False, slides=2)
    whole = dense(bags)
    monkeypatch.setattr(graph, "_DISTANCES_AT_ONCE", 350)
    assert torch.equal(dense(bags), whole)


def test_a_bag_too_large_for_a_feature_graph_is_refused():
    bags = milzoo.Bags.from_list([torch.zeros(graph.MOST_FEATURE_TILES + 1, 1)])
    with pytest.raises(milzoo.InputError, match="50,001 tiles"):
        graph.nearest_in_features(bags, 8)
