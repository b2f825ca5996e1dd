import h5py
import numpy as np
import pytest

from milzoo.data.grid import Step, measure_step, resolve_steps, to_working_scale

CELLS = np.indices((200, 30)).reshape(2, -1).T


@pytest.mark.parametrize(
    "coords",
    [CELLS, CELLS * 512 + 77, np.floor(CELLS * 511.6), ((CELLS + 150) * 112.3).astype(np.float32)],
    ids=["cells", "pixels", "rounded", "microns"],
)
def test_any_unit_gives_exactly_the_same_grid(coords):
    step = measure_step(coords, None).size
    np.testing.assert_array_equal(to_working_scale(coords, step, 256, True), CELLS * 256)


def test_pieces_of_tissue_may_have_grids_of_their_own():
    piece = np.indices((8, 8)).reshape(2, -1).T * 256
    coords = np.vstack([piece, piece + np.array([1793, 0]), piece + np.array([5003, 9001])])
    assert measure_step(coords, None) == (256, True)


@pytest.mark.parametrize("seed", range(5))
def test_a_random_sample_of_the_tiles_keeps_the_step(seed):
    sample = np.random.default_rng(seed).permutation(CELLS)[:200]
    assert measure_step(sample * 224, None) == (224, True)


@pytest.mark.parametrize("stated", [25.6, 512, 2560])
def test_a_full_grid_overrules_a_wrong_stated_size(stated):
    assert measure_step(CELLS * 256, stated).size == 256


def test_two_distant_tiles_do_not_become_neighbours():
    apart = np.array([[0, 0], [768, 0]])
    assert measure_step(apart, 256).size == 256
    steps = [Step(256, True), Step(256, True), Step(512, True), measure_step(apart, None)]
    assert resolve_steps([*steps, Step(None, False)], [99, 99, 99, 2, 1]) == [
        256,
        256,
        512,
        256,
        256,
    ]


def test_scattered_points_need_a_pitch(load, slides):
    rng = np.random.default_rng(0)
    for slide in slides:
        slide.cells, slide.zoom = rng.random(slide.cells.shape), 1
    cohort = load()
    assert cohort.store.coords is None
    assert "lie on no grid" in cohort.notes[0]
    assert "--pitch" in cohort.why_no_coords
    store, points = load(pitch=27).store, slides[0].pixels()
    assert store.pitch == 27
    np.testing.assert_allclose(store.coords[:11], points - points.min(0), rtol=1e-6)


def test_one_tile_and_one_row_are_slides_like_any_other(load, slides):
    slides[0].features, slides[0].cells = slides[0].features[:1], slides[0].cells[:1]
    slides[1].features, slides[1].cells = slides[1].features[:4], slides[1].cells[:4]
    assert load().store.coords[:5].tolist() == [[0, 0], [0, 0], [0, 256], [0, 512], [0, 768]]


def test_coordinates_are_never_invented(load, slides, tmp_path):
    load()
    np.savez(tmp_path / "features" / "s03.npz", features=slides[3].features)
    cohort = load()
    assert cohort.store.coords is None
    assert cohort.notes == ("Coordinates are not used: they are missing for 1 slide: s03.",)


def test_real_clam_coordinates(real_data):
    paths = sorted((real_data("metadata") / "clam" / "patches").glob("*.h5"))
    assert len(paths) == 3
    for path in paths:
        with h5py.File(path) as file:
            coords = file["coords"][()]
        assert measure_step(coords, None).size == 512
        at_40x = to_working_scale(coords, 512, 256, True)
        at_20x = to_working_scale(coords / 2, measure_step(coords / 2, None).size, 256, True)
        np.testing.assert_array_equal(at_20x, at_40x)
        assert len(np.unique(at_40x // 256, axis=0)) == len(coords)
