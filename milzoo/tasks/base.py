"""The interface that every kind of target implements.

Three kinds of array pass through a task:

    labels        (bags, ...)       the truth, in the table's own units
    logits        (bags, outputs)   what a model's head gives
    predictions   (bags, columns)   what the logits mean; metrics need only these and the labels
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from milzoo.bags import Bags
from milzoo.pooler import Targets
from milzoo.tasks.linear import fit_linear

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Labels: TypeAlias = NDArray[Any]


class Metric(NamedTuple):
    """`compute(task, labels, predictions, weights)` gives a score for each row of `weights`.

    The weights, (samples, bags), say how often each bag counts, so a bootstrap is a single call.
    NaN stands for a score that is undefined. `limits` are the least and the most that it can be.
    """

    title: str
    compute: Callable[[Any, Labels, Floats, Floats], Floats]
    lower_is_better: bool = False
    limits: tuple[float, float] = (0, 1)


class Task(BaseModel, ABC):
    """
    Attributes:
        target: The column or columns of the table that are predicted, if it came from one.
    """

    model_config = ConfigDict(frozen=True)

    catalogue: ClassVar[dict[str, Metric]]
    loss_name: ClassVar[str] = "loss"
    """What the validation loss is called among a trial's scores."""

    loss_title: ClassVar[str]
    loss_is_fitted: ClassVar[bool] = True
    """Whether `fit` sets the loss's scale, so that two training sets' losses do not compare."""

    file_format: ClassVar[int] = 2
    """The oldest format of boards and weights that can hold this task."""

    kind: str
    target: str = ""

    # The cohort and its splits

    @abstractmethod
    def describe(self, labels: Labels) -> str:
        """The labels in a sentence, such as the count of each class."""

    @property
    def headline(self) -> str:
        """The task in a word or two."""
        return self.kind

    def class_counts(self, labels: Labels) -> dict[str, int]:
        return {}

    def meaning(self) -> list[object]:
        """What the labels stand for. It is part of a cohort's hash."""
        return [self.kind]

    @abstractmethod
    def strata(self, labels: Labels) -> Indices:
        """(bags,): the groups that every set of a split should get its share of."""

    def balance_groups(self, labels: Labels) -> Indices:
        """(bags,): the groups that `train.balance` shows equally often. By default there is one."""
        return np.zeros(len(labels), dtype=np.int64)

    @abstractmethod
    def training_problem(self, labels: Labels) -> str | None:
        """Why nothing can be learned from a training set, in words that follow "the set"."""

    @abstractmethod
    def test_problem(self, labels: Labels) -> str | None:
        """Why a test set leaves metrics undefined, in words that follow "the set"."""

    def scored_on(self, labels: Labels) -> Self:
        """The task with what all trials' metrics must share, from the labels of all test sets."""
        return self

    # Training

    @property
    @abstractmethod
    def outputs(self) -> int:
        """The width of the head."""

    def fit(self, labels: Labels) -> Self:
        """The task with what it learns from a training set, such as the target's scale."""
        return self

    @abstractmethod
    def encode(self, labels: Labels) -> NDArray[Any]:
        """(bags, ...): the labels as `loss` takes them."""

    @abstractmethod
    def loss(self, logits: Tensor, truth: Tensor, reduction: str = "sum") -> Tensor:
        """The sum of the bags' losses, or with the reduction `none` each bag's."""

    def mean_loss(self, logits: Floats, labels: Labels) -> float:
        truth = torch.from_numpy(self.encode(labels))
        return self.loss(torch.from_numpy(logits), truth).item() / len(labels)

    def targets(self, truth: Tensor, bags: Bags) -> Targets:
        """What a pooler's own losses get."""
        return Targets(truth, bags, bag_loss=self.loss)

    # Predictions

    @abstractmethod
    def predict(self, logits: Floats) -> Floats: ...

    @abstractmethod
    def label_columns(self, labels: Labels) -> dict[str, NDArray[Any]]:
        """The labels as columns of a table."""

    @abstractmethod
    def prediction_columns(self, predictions: Floats) -> dict[str, NDArray[Any]]:
        """The predictions as columns of a table."""

    def decision_columns(self, predictions: Floats) -> dict[str, NDArray[Any]]:
        """Columns that only new slides get, before those of `prediction_columns`."""
        return {}

    @abstractmethod
    def label_text(self, label: Any) -> str:
        """One bag's label, for a figure."""

    @abstractmethod
    def prediction_text(self, prediction: Floats) -> str:
        """One bag's prediction, for a figure."""

    def pack(self, predictions: Floats) -> NDArray[Any]:
        """The predictions as a board keeps them. `unpack` is the inverse."""
        return predictions

    def unpack(self, packed: NDArray[Any]) -> Floats:
        return packed.astype(np.float64)

    def tile_scores(self, scores: Tensor) -> Tensor:
        """(tiles, outputs) scores of a pooler, in a form that compares across tiles."""
        return scores.mean(1)

    @property
    def tile_columns(self) -> Sequence[str]:
        """The names of the columns, where `tile_scores` has several."""
        return ()

    # Metrics

    @property
    def metrics(self) -> list[str]:
        return list(self.catalogue)

    @property
    def ranking_metric(self) -> str:
        """What ranks a board, unless its suite says otherwise."""
        return self.metrics[0]

    @property
    def main_metrics(self) -> list[str]:
        """Those for a table with little room."""
        return self.metrics

    @np.errstate(divide="ignore", invalid="ignore")
    def weighted(self, metric: str, labels: Labels, predictions: Floats, weights: Floats) -> Floats:
        return self.catalogue[metric].compute(self, labels, predictions, weights)

    def score(self, metric: str, labels: Labels, predictions: Floats) -> float:
        return float(self.weighted(metric, labels, predictions, np.ones((1, len(labels))))[0])

    def scores(self, labels: Labels, predictions: Floats) -> dict[str, float]:
        return {metric: self.score(metric, labels, predictions) for metric in self.metrics}

    # Controls. Each takes a fitted task and its training labels, and gives predictions.

    def chance(self, labels: Labels, count: int, balance: bool) -> Floats:
        """The same prediction for `count` bags."""
        return self.predict(np.zeros((count, self.outputs)))

    def from_bag_size(self, labels: Labels, sizes: Floats, new: Floats, balance: bool) -> Floats:
        """From the log of the number of tiles: `sizes` in training, and `new` to predict."""
        mean, std = sizes.mean(), sizes.std() or 1
        weight, bias = self.linear_model((sizes[:, None] - mean) / std, labels, 1e-3, balance)
        return self.predict((new[:, None] - mean) / std @ weight + bias)

    @property
    def linear_outputs(self) -> int:
        """The columns of a linear model's weights: one for each output, or one for them all."""
        return self.outputs

    def linear_model(
        self,
        x: Floats,
        labels: Labels,
        penalty: float,
        balance: bool,
        start: tuple[Floats, Floats] | None = None,
    ) -> tuple[Floats, Floats]:
        """The weight and bias that minimise the mean loss plus `penalty` * |weight|^2 / 2."""
        groups = self.balance_groups(labels) * balance
        shares = 1 / np.bincount(groups)[groups]
        truth, weights = torch.from_numpy(self.encode(labels)), torch.from_numpy(shares)
        start = start or (np.zeros((x.shape[1], self.linear_outputs)), np.zeros(self.outputs))
        return fit_linear(
            x, lambda z: self.loss(z, truth, "none") @ weights / shares.sum(), penalty, *start
        )
