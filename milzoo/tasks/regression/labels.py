"""A number for each bag, from a column of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from milzoo.errors import InputError
from milzoo.tasks.base import Labels, Task
from milzoo.tasks.numbers import read_numbers
from milzoo.tasks.reading import LabelReader
from milzoo.tasks.regression import Regression


class NumberReader(LabelReader):
    def read(self, *columns: Sequence[str]) -> list[Any]:
        return read_numbers(columns[0], self.subject("label"))

    def build(self, labels: Sequence[Any], notes: list[str]) -> tuple[Task, Labels]:
        if len(set(labels)) < 2:
            raise InputError(f"{self.subject('label')} holds only the value {labels[0]:g}.")
        return Regression(target=self.columns["label"]), np.array(labels, dtype=np.float64)
