"""Numeric arrays from MATLAB files."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from milzoo.errors import InputError


def read_mat(path: Path, *names: str) -> list[NDArray[np.float64]]:
    """The named variables, dense and as float64: MATLAB saves small whole numbers unsigned."""
    from scipy.io import loadmat

    try:
        variables = loadmat(str(path), appendmat=False, variable_names=names)
        found: list[Any] = [variables[name] for name in names]
        dense = (each if isinstance(each, np.ndarray) else each.toarray() for each in found)
        return [each.astype(np.float64) for each in dense]
    except KeyError as error:
        raise InputError(f"{path} has no variable {error}.") from None
    except Exception as error:  # A damaged file can end in nearly any kind.
        raise InputError(f"Cannot read {path} as a MATLAB file of numbers: {error}") from None
