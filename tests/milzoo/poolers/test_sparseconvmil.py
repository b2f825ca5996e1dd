from dataclasses import replace

import pytest
import torch

import milzoo
from tests.milzoo.poolers.examples import PITCH, WIDTH, make_bags, make_pooler


def shares(spec, *coords, slides=None):
    bags = milzoo.Bags.from_list(
        [torch.ones(len(xy), WIDTH).double() for xy in coords], coords, PITCH, slides
    )
    pooler = make_pooler(spec)
    return {name: value.tolist() for name, value in pooler.diagnostics(pooler(bags), bags).items()}


def test_diagnostics_count_neighbours_and_merged_tiles():
    crowded = [[0, 0], [3, 4], [9, 9], [1, 1], [2, 2], [10, 10], [50, 50], [90, 0]]
    assert shares("sparseconvmil:downsampling=10", crowded, [[0, 10]]) == {
        "neighbour_share": [0.5, 0],
        "merged_share": [0.5, 0],
    }


def test_tiles_of_different_slides_neither_touch_nor_merge():
    coords = [[0, 0], [0, 0], [PITCH, 0]]
    found = shares("sparseconvmil", coords, slides=[[0, 1, 2]])
    assert found == {"neighbour_share": [0], "merged_share": [0]}


def test_the_origin_and_small_errors_of_a_grid_do_not_matter():
    pooler, bags = make_pooler("sparseconvmil"), make_bags(40, 60, slides=2)
    origins = torch.tensor([[0, -128], [100_127.5, 77], [-3, 255.9], [128, 128]])
    moved = bags.coords + origins[bags.slide_index] + torch.rand_like(bags.coords) - 0.5
    assert torch.equal(pooler(replace(bags, coords=moved)).embedding, pooler(bags).embedding)


@pytest.mark.parametrize("offset", [1, 127, 128, 129, 255])
def test_each_contour_keeps_its_own_lattice(offset):
    first = [[0, 0], [PITCH, 0]]
    second = [[x + 10 * PITCH + offset, y + offset] for x, y in first]
    assert shares("sparseconvmil", first + second) == {"neighbour_share": [1], "merged_share": [0]}


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [("augment=none", 1, 1), ("", 8, 8), ("augment=full", 9, 64), ("downsampling=256", 9, 64)],
)
def test_how_many_maps_training_makes_of_one_bag(options, least, most):
    pooler, bag = make_pooler(f"sparseconvmil:{options}").train(), make_bags(30)
    copies = milzoo.Bags.from_list([bag.features] * 64, [bag.coords] * 64, PITCH)
    assert least <= len(pooler(copies).embedding.round(decimals=8).unique(dim=0)) <= most


@pytest.mark.parametrize(
    ("missing", "message"), [("pitch", "downsampling=10"), ("coords", "needs tile coordinates")]
)
def test_bags_without_a_grid_are_refused(missing, message):
    with pytest.raises(milzoo.InputError, match=message):
        make_pooler("sparseconvmil")(replace(make_bags(5), **{missing: None}))


def test_the_search_space_follows_the_pitch():
    pooler = make_pooler("sparseconvmil")
    assert pooler.search_space(256) == {"downsampling": [256, 384, 512, 768, 1024]}
    assert pooler.search_space(None) == {"downsampling": [2, 5, 10, 20]}
