import numpy as np
import pytest
import torch

from milzoo.errors import InputError
from milzoo.layers.pixels import EOSIN, HAEMATOXYLIN, Pixels


def images(count, side):
    return np.random.default_rng(0).integers(256, size=(count, side, side, 3))


def apply(layer, tiles, seed=0):
    rows = torch.from_numpy(tiles).flatten(1).half()
    return layer(rows, torch.Generator().manual_seed(seed)).permute(0, 2, 3, 1).numpy()


def test_evaluation_scales_each_channel_of_the_central_window():
    tiles = images(9, 7) // (1, 2, 4) + np.arange(7)[:, None]
    layer, columns = Pixels(147, crop=3).eval(), torch.from_numpy(tiles).flatten(1).double()
    layer.fit(columns.mean(0), columns.std(0, correction=0))
    expected = (tiles - tiles.mean((0, 1, 2))) / tiles.std((0, 1, 2))
    np.testing.assert_allclose(apply(layer, tiles), expected[:, 2:5, 2:5], atol=1e-5)


def test_each_tile_gets_one_of_the_eight_symmetries_with_equal_odds():
    (tile,) = images(1, 4)
    symmetries = np.array([np.rot90(t, turns) for t in (tile, tile[::-1]) for turns in range(4)])
    moved = apply(Pixels(48, stain=0), np.stack([tile] * 1600))
    matches = (moved[:, None] == symmetries).all((2, 3, 4))
    assert (matches.sum(1) == 1).all()
    np.testing.assert_allclose(matches.mean(0), 1 / 8, atol=0.03)


def test_the_two_stains_are_scaled_independently_and_alike_across_a_tile():
    stains = np.array([HAEMATOXYLIN, EOSIN, np.cross(HAEMATOXYLIN, EOSIN)])
    colour = np.array([120, 60, 150])

    def unmixed(rgb):
        return -np.log((rgb + 1) / 256) @ np.linalg.inv(stains)

    factors = unmixed(apply(Pixels(12), np.tile(colour, (4000, 2, 2, 1)))) / unmixed(colour)
    np.testing.assert_allclose(factors.std((1, 2)), 0, atol=1e-5)
    each = factors[:, 0, 0]
    np.testing.assert_allclose(each.mean(0), 1, atol=0.002)
    np.testing.assert_allclose(each.std(0), [0.02, 0.02, 0], atol=0.001)
    assert abs(np.corrcoef(each[:, 0], each[:, 1])[0, 1]) < 0.06


@pytest.mark.parametrize("jitter", [2, 50])
def test_jitter_shifts_the_window_and_keeps_it_inside_the_tile(jitter):
    y, x = np.mgrid[-8:9, -8:9]
    tiles = np.stack([np.dstack([x, y, 0 * x])] * 2000)
    windows = apply(Pixels(3 * 17**2, stain=0, crop=3, jitter=jitter), tiles)[..., :2]
    assert (np.ptp(windows, axis=(1, 2)) == 2).all()
    shifts = windows[:, 1, 1]
    oracle = np.random.default_rng(0).normal(0, jitter, 10**5).round().clip(-7, 7)
    np.testing.assert_allclose(shifts.std(0), oracle.std(), rtol=0.05)
    assert abs(np.corrcoef(shifts.T)[0, 1]) < 0.08


def test_the_generator_alone_decides_and_autocast_changes_nothing():
    layer, tiles = Pixels(75, crop=3, jitter=1), images(20, 5)
    state, first = torch.get_rng_state(), apply(layer, tiles)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(apply(layer, tiles), first)
    assert not np.array_equal(apply(layer, tiles, seed=1), first)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_stored_rows_are_left_alone():
    rows = torch.full((2, 12), 100.0)
    Pixels(12)(rows)
    assert (rows == 100).all()


@pytest.mark.parametrize(("width", "crop"), [(512, None), (192, 27)])
def test_rows_that_are_no_such_images_are_refused(width, crop):
    with pytest.raises(InputError, match=f"square RGB images.* is {width} numbers"):
        Pixels(width, crop=crop)
