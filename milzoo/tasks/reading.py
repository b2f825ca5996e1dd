"""The interface by which a task reads its target from a table's cells."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar

from milzoo.tasks.base import Labels, Task


class NoLabel(Enum):
    """Why a row's cells give no label."""

    MISSING = auto()
    OTHER_CLASS = auto()
    NOT_A_NUMBER = auto()
    NEGATIVE_TIME = auto()


@dataclass(frozen=True)
class LabelReader(ABC):
    """Its methods raise `InputError` for a fault of the whole column.

    Attributes:
        columns: The names of the target's columns by their role. They are empty for arrays.
    """

    columns: Mapping[str, str]

    about_patients: ClassVar[bool] = False
    """Whether a patient's slides make one bag unless the user says otherwise."""

    @abstractmethod
    def read(self, *columns: Sequence[str]) -> list[Any]:
        """Each row's label as a hashable value, or a `NoLabel`. It takes the cells of `columns`."""

    @abstractmethod
    def build(self, labels: Sequence[Any], notes: list[str]) -> tuple[Task, Labels]:
        """The task, and the bags' `labels` as its array. It may add to the board's `notes`."""

    def unseen(self, trained: Sequence[Any], tested: Sequence[Any]) -> list[str]:
        """The labels of an external test set that no model of the training set could predict."""
        return []

    def subject(self, role: str) -> str:
        """The column with that role, to open a message."""
        return f"Column '{name}'" if (name := self.columns[role]) else f"The list of {role}s"
