import h5py
import numpy as np
import pytest

from milzoo.data.stamp import is_from_stamp

CELLS = np.array([[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [4, 1]])


@pytest.mark.parametrize(
    ("arrays", "attributes", "expected"),
    [
        ({"feats": 0, "coords": CELLS * 224}, {}, True),
        ({"feats": 0, "coords": CELLS * 512, "augmented": 0}, {}, True),
        ({"feats": 0, "coords": CELLS * 256}, {"unit": "um"}, True),
        ({"feats": 0, "coords": CELLS * 448}, {}, False),
        ({"features": 0, "coords": CELLS * 224}, {}, False),
    ],
)
def test_stamps_files_are_told_from_those_in_pixels(tmp_path, arrays, attributes, expected):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(arrays)
        file.attrs.update(attributes)
        assert is_from_stamp(file) == expected
