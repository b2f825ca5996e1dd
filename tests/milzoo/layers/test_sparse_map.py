from itertools import product

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from milzoo import Bags
from milzoo.layers.sparse_map import SparseMap, warp

tile = st.tuples(st.integers(0, 1), st.integers(-2, 2), st.integers(-2, 2))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(st.lists(tile, min_size=1, max_size=12), min_size=1, max_size=3),
    st.sampled_from([1, 3, 5]),
)
def test_a_map_equals_a_dictionary_of_cells(batch, kernel):
    # Each tile's features are its own address, which a mean over one cell leaves as it is.
    addresses = [torch.tensor([(b, *tile) for tile in bag]) for b, bag in enumerate(batch)]
    bags = Bags.from_list([a.double() for a in addresses], slides=[a[:, 1] for a in addresses])
    grid = SparseMap(bags, torch.cat(addresses)[:, 2:], kernel)

    sites = [tuple(row) for row in grid.sites.features.long().tolist()]
    assert sorted(sites) == sorted({(b, *tile) for b, bag in enumerate(batch) for tile in bag})
    assert grid.sites.index.tolist() == [site[0] for site in sites]
    number = {site: i for i, site in enumerate(sites)}
    window = list(product(range(-(kernel // 2), kernel // 2 + 1), repeat=2))
    assert grid.neighbours.tolist() == [
        [number.get((b, slide, x + dx, y + dy), -1) for dy, dx in window]
        for b, slide, x, y in sites
    ]


def test_a_warp_flips_turns_and_scales_within_bounds_even_under_autocast():
    torch.manual_seed(0)
    corner = torch.tensor([[0.0, 0], [1000, 0], [0, 1000]]) + 100_000
    bags = Bags.from_list([corner] * 200)
    with torch.autocast("cpu", torch.bfloat16):
        moved = warp(bags.features, bags, cell=10).view(200, 3, 2)
    maps = (moved[:, 1:] - moved[:, :1]) / 1000
    stretch = torch.linalg.svdvals(maps)
    assert 0.699 < stretch.min() < 0.72
    assert 1.28 < stretch.max() < 1.301
    assert 70 < (maps.det() < 0).sum() < 130
    assert torch.atan2(maps[:, 0, 1], maps[:, 0, 0]).histc(12).min() > 0
