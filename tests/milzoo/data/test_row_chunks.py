import h5py
import numpy as np
import pytest

from milzoo.data.row_chunks import read_row_chunks
from milzoo.data.slide_arrays import loaded

VALUES = np.random.default_rng(0).normal(0, 50, (300, 7))
ROWS = {"chunks": (1, 7), "maxshape": (None, 7)}


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<i8"])
def test_rows_written_in_any_order_between_others(tmp_path, dtype, libver):
    values = VALUES.astype(dtype)
    with h5py.File(tmp_path / "a.h5", "w", libver=libver, rdcc_nbytes=0) as file:
        ours, other = (file.create_dataset(name, (300, 7), dtype, **ROWS) for name in "ab")
        for start in (200, 0, 100):
            ours[start : start + 100] = values[start : start + 100]
            other[start : start + 100] = 1
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(read_row_chunks(file["a"]), values, strict=True)


@pytest.mark.parametrize(
    ("of_file", "of_array", "written"),
    [
        ({}, {"shuffle": True}, 300),
        ({}, {"compression": "gzip"}, 300),
        ({}, {"chunks": (7, 1)}, 300),
        ({"userblock_size": 512}, {}, 300),
        ({}, {}, 299),
        ({}, {}, 0),
    ],
)
def test_other_layouts_are_left_to_hdf5(tmp_path, of_file, of_array, written):
    with h5py.File(tmp_path / "a.h5", "w", **of_file) as file:
        file.create_dataset("a", (300, 7), "f8", **ROWS | of_array)[:written] = VALUES[:written]
    with h5py.File(tmp_path / "a.h5") as file:
        assert read_row_chunks(file["a"]) is None
        np.testing.assert_array_equal(loaded(file["a"])[:written], VALUES[:written])
