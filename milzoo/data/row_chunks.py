"""HDF5 arrays with a chunk for each row, as CLAM and TRIDENT write them.

HDF5 reads those thirty times as slowly as a plain array. Asking it only where the rows lie, and
copying them from there, takes a quarter of that time.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray


def read_row_chunks(dataset: Any) -> NDArray[Any] | None:
    """An h5py dataset's values. `None` unless all its rows lie in the file as numpy holds them."""
    from h5py import h5t

    if (
        dataset.ndim != 2
        or dataset.chunks != (1, dataset.shape[1])
        or dataset.dtype.kind not in "fiu"
        or dataset.id.get_type() != h5t.py_create(dataset.dtype)
        or dataset.id.get_create_plist().get_nfilters()  # compression or checksums
        or dataset.file.userblock_size  # versions of HDF5 differ on whether offsets count it
    ):
        return None
    row_bytes = dataset.shape[1] * dataset.dtype.itemsize
    offsets: list[int] = []

    def note(chunk: Any) -> None:
        if chunk.chunk_offset == (len(offsets), 0) and chunk.size == row_bytes:
            offsets.append(chunk.byte_offset)

    try:
        dataset.id.chunk_iter(note)
        if not offsets or len(offsets) != len(dataset):
            return None
        file = np.memmap(dataset.file.filename, np.uint8, mode="r")
        values = sliding_window_view(file, row_bytes)[offsets]
    except (AttributeError, RuntimeError, IndexError, OSError):  # an old HDF5, or a damaged file
        return None
    return np.asarray(values.view(dataset.dtype))
