"""Toy slides: scikit-learn's handwritten digits, laid out on small grids."""

from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt

from milzoo.data.cohort import Cohort
from milzoo.data.load import cohort_from_arrays
from milzoo.data.workspace import Workspace
from milzoo.tasks.base import Indices

SIDE = 6
PITCH = 8
"""Each digit is 8 pixels wide."""

_SHARES = (0, 0.5, 0.7, 1)


class Options(BaseModel):
    """
    Attributes:
        task: `witness`: a positive bag holds one to three 9s, a negative one none.
            `context`: every bag holds four 9s, which form a square in positive bags
            and do not touch in negative ones.
        train: The number of bags in the training set. `val` and `test` likewise.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    task: Literal["witness", "context"]
    train: PositiveInt = 400
    val: PositiveInt = 100
    test: PositiveInt = 300


def load(options: Options, folder: Path, workspace: Workspace) -> Cohort:
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    random = np.random.default_rng(0)
    # The images are divided first, so that no handwriting sample is seen in two sets.
    nines = _divide(random.permutation(np.flatnonzero(digits == 9)))
    others = _divide(random.permutation(np.flatnonzero(digits != 9)))
    sizes = {"train": options.train, "val": options.val, "test": options.test}
    ids, parts, labels, bags = [], [], [], []
    for (part, size), nine, other in zip(sizes.items(), nines, others, strict=True):
        for number in range(size):
            positive = number % 2 == 1
            cells = _nines_at(options.task, positive, random)
            bag = random.choice(other, SIDE * SIDE, replace=False)
            bag[cells] = random.choice(nine, len(cells), replace=False)
            ids.append(f"{part}-{number:04}")
            parts.append(part)
            labels.append("positive" if positive else "negative")
            bags.append(bag)
    grid = PITCH * np.stack(np.divmod(np.arange(SIDE * SIDE), SIDE)[::-1], axis=1)
    return cohort_from_arrays(
        [images[bag].astype(np.float32) for bag in bags],
        labels,
        workspace.cache,
        ids=ids,
        coords=[grid] * len(bags),
        pitch=PITCH,
        tile_labels=[digits[bag] == 9 for bag in bags],
        parts=parts,
        positive_class="positive",
        # In `context` the 9s are in every bag, so no class means "nothing present".
        negative_class="negative" if options.task == "witness" else None,
    )


def _divide(images: Indices) -> list[Indices]:
    return [images[int(a * len(images)) : int(b * len(images))] for a, b in pairwise(_SHARES)]


def _nines_at(task: str, positive: bool, random: np.random.Generator) -> Indices:
    """The cells that hold a 9, numbered row by row."""
    if task == "witness":
        return random.choice(SIDE * SIDE, random.integers(1, 4) * positive, replace=False)
    if positive:
        row, column = random.integers(SIDE - 1, size=2)
        return np.array([0, 1, SIDE, SIDE + 1]) + row * SIDE + column  # type: ignore[no-any-return]
    while True:
        cells = random.choice(SIDE * SIDE, 4, replace=False)
        places = np.stack(np.divmod(cells, SIDE), axis=1)
        touching = np.abs(places[:, None] - places).max(2) <= 1
        if touching.sum() == len(cells):
            return cells
