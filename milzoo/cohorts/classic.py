"""The five classic MIL sets: MUSK1, MUSK2, Fox, Tiger and Elephant."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from milzoo.data.cohort import Cohort
from milzoo.data.load import cohort_from_arrays
from milzoo.data.matlab import read_mat
from milzoo.data.workspace import Workspace
from milzoo.errors import InputError, MissingDataError

_MUSK_FILES = {"musk1": ("clean1.data", "musk1.csv"), "musk2": ("clean2.data", "musk2.csv")}
_MUSK_WIDTH = 166


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Literal["musk1", "musk2", "fox", "tiger", "elephant"]


class _Instances(NamedTuple):
    """A row for each instance. Its label is its bag's: the sets have no instance labels."""

    features: NDArray[np.float64]
    bags: NDArray[np.str_]
    labels: NDArray[np.float64]


def load(options: Options, folder: Path, workspace: Workspace) -> Cohort:
    names = _MUSK_FILES.get(options.name, (f"{options.name}_100x100_matlab.mat",))
    path = next((found for name in names for found in sorted(folder.rglob(name))), None)
    if path is None:
        raise MissingDataError(f"Not found in {folder}: {' or '.join(names)}.")
    features, bags, labels = _read_andrews(path) if path.suffix == ".mat" else _read_musk(path)
    # Numbered as they come, so that a set has the same splits in whichever format it is read.
    members = {bag: bags == bag for bag in dict.fromkeys(bags.tolist())}
    for bag, rows in members.items():
        if set(labels[rows]) not in ({1}, {0}, {-1}):
            raise InputError(f"{path}: the rows of bag {bag} need one label: 1, or else 0 or -1.")
    try:
        return cohort_from_arrays(
            [features[rows] for rows in members.values()],
            ["positive" if labels[rows][0] == 1 else "negative" for rows in members.values()],
            workspace.cache,
            ids=[f"{number + 1:03}" for number in range(len(members))],
            positive_class="positive",
            negative_class="negative",
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_musk(path: Path) -> _Instances:
    """UCI's rows are molecule, conformation, features, label; a CSV's are label, bag, features."""
    uci = path.suffix == ".data"
    try:
        rows = [line.split(",") for line in path.read_text("utf-8-sig").splitlines() if line]
        if {len(row) for row in rows} != {_MUSK_WIDTH + 2 + uci}:
            raise ValueError(f"every line needs {_MUSK_WIDTH + 2 + uci} comma-separated fields")
        features = np.array([row[2 : 2 + _MUSK_WIDTH] for row in rows], dtype=np.float64)
        labels = np.array([row[-1 if uci else 0] for row in rows], dtype=np.float64)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    return _Instances(features, np.array([row[0 if uci else 1] for row in rows]), labels)


def _read_andrews(path: Path) -> _Instances:
    features, bags, labels = read_mat(path, "features", "bag_ids", "labels")
    if not len(features) == bags.size == labels.size:
        raise InputError(f"{path}: features, bag_ids and labels differ in length.")
    return _Instances(features, np.char.mod("%.17g", bags.ravel()), labels.ravel())
