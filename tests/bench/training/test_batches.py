import numpy as np
import pytest
import torch

from bench.training import batches
from bench.training.lanes import Lane
from milzoo.data.store import FeatureStore, Tiles

SIZES = [3, 20, 7]


@pytest.fixture
def store(tmp_path):
    """Each tile's features and coordinates are its row number."""
    rows = np.split(np.arange(30, dtype=np.float32)[:, None].repeat(2, 1), np.cumsum(SIZES)[:-1])
    return FeatureStore.write(tmp_path / "store", [Tiles(tiles, tiles) for tiles in rows], 1.0)


def load(store, bags, tiles=0, shuffle=None):
    draws = batches.draw(store, np.array(bags), tiles, np.random.default_rng(0))
    return [
        packed for _, packed in batches.Loader(store, Lane(torch.device("cpu")), shuffle)(draws)
    ]


def test_a_balanced_epoch_shows_each_class_equally_often():
    labels = np.array([0] * 9 + [1] * 3 + [2] * 5)
    order = batches.epoch_order(np.arange(12), labels, True, np.random.default_rng(0))
    assert np.bincount(labels[order]).tolist() == [6, 6]
    assert np.bincount(order)[9:].tolist() == [2, 2, 2]
    plain = batches.epoch_order(np.arange(12), labels, False, np.random.default_rng(0))
    assert sorted(plain) == list(range(12)) != plain.tolist()


def test_sampling_takes_distinct_tiles_of_their_own_bag_with_their_coordinates(store):
    (packed,) = load(store, [2, 0, 1], tiles=5)
    assert packed.sizes == [5, 3, 5]
    assert torch.equal(packed.features, packed.coords)
    for bag, rows in zip(packed, [range(23, 30), range(3), range(3, 23)], strict=True):
        assert len(set(bag.features[:, 0].tolist()) & set(rows)) == len(bag.features)


def test_shuffled_coordinates_stay_in_their_bag_and_do_not_change(store):
    (packed,) = load(store, [0, 1], shuffle=np.random.default_rng(1))
    (alone,) = load(store, [1], shuffle=np.random.default_rng(1))
    assert alone.features[:, 0].tolist() == sorted(alone.coords[:, 0].tolist()) == [*range(3, 23)]
    assert not torch.equal(alone.coords, alone.features)
    assert torch.equal(packed.coords[3:], alone.coords)
