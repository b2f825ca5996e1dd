import numpy as np
import pytest
import shapely

from milzoo.data.lazyslide import lazyslide_files, read_lazyslide
from milzoo.data.load import load_slides

zarr = pytest.importorskip("zarr")
pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

CORNERS = np.array([[7 + 192 * x, 3 + 192 * y] for y in range(2) for x in range(3)])
FEATURES = np.arange(1, 25, dtype=np.float32).reshape(6, 4)


def write_store(path, encoders=("uni",), order=range(6), zarr_format=3):
    """As wsidata lays it out: tiles of 256 level-0 pixels that overlap by a quarter."""
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    root.attrs["tile_spec"] = {"tiles": {"width": 128, "stride_width": 96, "base_downsample": 2}}
    root.create_group("shapes/tiles")
    outlines = shapely.to_wkb(shapely.box(*CORNERS.T, *(CORNERS + 256).T)).tolist()
    shapes = pyarrow.table({"tile_id": range(6), "geometry": outlines})
    parquet.write_table(shapes, path / "shapes/tiles/shapes.parquet")
    attributes = {"region": "tiles", "instance_key": "tile_id"}
    root.create_group("tables/tiles_graph", attributes=attributes)
    for number, encoder in enumerate(encoders):
        table = root.create_group(f"tables/{encoder}_tiles", attributes=attributes)
        table.create_array("X", data=FEATURES[list(order)] + number, chunks=(3, 4))
        table.create_group("obs").create_array("tile_id", data=np.array(order))
    return path


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_each_row_gets_the_corner_of_its_own_tile(tmp_path, zarr_format):
    order = [4, 0, 5, 2]
    read = read_lazyslide(write_store(tmp_path / "a.zarr", order=order, zarr_format=zarr_format))
    assert np.array_equal(read.features, FEATURES[order])
    assert np.array_equal(read.coords, CORNERS[order])
    assert (read.tile, read.overlap, read.encoder) == (256, 0.25, "uni")


def test_one_of_several_encoders_must_be_named(tmp_path):
    store = write_store(tmp_path / "a.zarr", ["uni", "virchow"])
    with pytest.raises(ValueError, match="uni_tiles, virchow_tiles: choose one"):
        read_lazyslide(store)
    assert np.array_equal(read_lazyslide(store, "virchow").features, FEATURES + 1)
    with pytest.raises(ValueError, match="no features"):
        read_lazyslide(write_store(tmp_path / "b.zarr", []))


def test_a_missing_chunk_is_not_read_as_zeros(tmp_path):
    store = write_store(tmp_path / "a.zarr")
    chunk = store / "tables/uni_tiles/X/c/1/0"
    assert chunk in lazyslide_files(store)
    chunk.unlink()
    with pytest.raises(ValueError, match="features are missing"):
        read_lazyslide(store)


def test_a_folder_of_stores_is_loaded_and_read_again_when_it_changes(tmp_path):
    write_store(tmp_path / "f" / "a.zarr", ["uni", "virchow"])
    for encoder, added in [("uni", 0), ("virchow", 1)]:
        slides = load_slides(tmp_path / "f", tmp_path / "cache", encoder=encoder)
        assert np.array_equal(slides.store.features, FEATURES + added)
    assert (slides.ids, slides.placement("a").tile) == (("a",), 256)
    zarr.open_array(tmp_path / "f/a.zarr/tables/virchow_tiles/X", mode="r+")[:] = 2 * FEATURES
    slides = load_slides(tmp_path / "f", tmp_path / "cache", encoder="virchow")
    assert np.array_equal(slides.store.features, 2 * FEATURES)
