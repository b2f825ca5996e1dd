"""Numeric arrays from MATLAB files."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from milzoo.errors import InputError


def read_mat(path: Path, *names: str) -> list[NDArray[np.float64]]:
    """The named variables, dense and as float64: MATLAB saves small whole numbers unsigned."""
    from scipy.io import loadmat
    from scipy.sparse import issparse

    try:
        with path.open("rb") as file:
            variables = loadmat(file, variable_names=names)
        found = [variables[name] for name in names]
        return [np.asarray(v.toarray() if issparse(v) else v, dtype=np.float64) for v in found]
    except KeyError as error:
        raise InputError(f"{path} has no variable {error}.") from None
    except Exception as error:  # A damaged file can end in nearly any kind.
        raise InputError(f"Cannot read {path} as a MATLAB file of numbers: {error}") from None
