"""Predicting a class. Labels are class numbers, and predictions are class probabilities."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from milzoo.bags import Bags
from milzoo.errors import some
from milzoo.pooler import Targets
from milzoo.tasks.base import Floats, Indices, Labels, Metric, Task
from milzoo.tasks.classification import metrics


def _metric(title: str, compute: metrics.Compute, **scale: Any) -> Metric:
    def score(task: "Classification", *arrays: Any) -> Floats:
        labels, probabilities, weights = arrays
        return compute(metrics.Predictions(labels, probabilities, weights, task.averaged))

    return Metric(title, score, **scale)


class Classification(Task):
    """
    Attributes:
        classes: The class names. Of two, the second is the positive one.
        negative_class: The class that means "nothing present", if there is one.
        ordered: Whether the classes are grades, in rising order.
        averaged: The classes that a mean over classes covers. A set that lacks one of them has no
            such mean. `None` takes whichever classes a set has.
    """

    catalogue = {
        "accuracy": _metric("Accuracy", metrics.accuracy),
        "balanced_accuracy": _metric("Balanced accuracy", metrics.balanced_accuracy),
        "precision": _metric("Precision", metrics.precision),
        "recall": _metric("Recall", metrics.recall),
        "f1": _metric("F1", metrics.f1),
        "auc": _metric("AUC", metrics.auc),
        "cross_entropy": _metric(
            "Cross-entropy", metrics.cross_entropy, lower_is_better=True, limits=(0, np.inf)
        ),
        "kappa": _metric("Quadratic kappa", metrics.kappa, limits=(-1, 1)),
    }
    loss_name = "cross_entropy"
    loss_title = "cross-entropy"
    loss_is_fitted = False
    file_format = 1

    kind: Literal["classification"] = "classification"
    classes: tuple[str, ...]
    negative_class: int | None = None
    ordered: bool = False
    averaged: tuple[int, ...] | None = None

    def describe(self, labels: Labels) -> str:
        return describe_classes(self.class_counts(labels))

    @property
    def headline(self) -> str:
        return f"{len(self.classes)} classes"

    def class_counts(self, labels: Labels) -> dict[str, int]:
        return dict(zip(self.classes, self._counts(labels).tolist(), strict=True))

    def meaning(self) -> list[object]:
        return [self.classes, self.negative_class, self.ordered]

    def strata(self, labels: Labels) -> Indices:
        return labels

    def balance_groups(self, labels: Labels) -> Indices:
        return labels

    def training_problem(self, labels: Labels) -> str | None:
        return "holds one class only" if len(set(labels)) < 2 else None

    def test_problem(self, labels: Labels) -> str | None:
        absent = [self.classes[c] for c in self.averaged or () if c not in labels]
        return f"lacks the class {some(map(repr, absent))}" if absent else None

    def scored_on(self, labels: Labels) -> Self:
        tested = np.unique(labels).tolist()
        averaged = tested if len(tested) > 1 else range(len(self.classes))
        return self.model_copy(update={"averaged": tuple(averaged)})

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def encode(self, labels: Labels) -> NDArray[Any]:
        return labels

    def loss(self, logits: Tensor, truth: Tensor, reduction: str = "sum") -> Tensor:
        return F.cross_entropy(logits, truth, reduction=reduction)

    def mean_loss(self, logits: Floats, labels: Labels) -> float:
        return self.score(self.loss_name, labels, self.predict(logits))

    def targets(self, truth: Tensor, bags: Bags) -> Targets:
        return Targets(truth, bags, self.negative_class)

    def predict(self, logits: Floats) -> Floats:
        return torch.from_numpy(logits).softmax(1).numpy()

    def label_columns(self, labels: Labels) -> dict[str, NDArray[Any]]:
        return {"label": np.array(self.classes)[labels]}

    def prediction_columns(self, predictions: Floats) -> dict[str, NDArray[Any]]:
        return {f"p_{name}": p for name, p in zip(self.classes, predictions.T, strict=True)}

    def decision_columns(self, predictions: Floats) -> dict[str, NDArray[Any]]:
        return {"prediction": np.array(self.classes)[predictions.argmax(1)]}

    def label_text(self, label: Any) -> str:
        return self.classes[int(label)]

    def prediction_text(self, prediction: Floats) -> str:
        return f"{self.classes[prediction.argmax()]}, p = {prediction.max():.2f}"

    def pack(self, predictions: Floats) -> NDArray[Any]:
        # As logs, float32 keeps apart the probabilities that are close to 1.
        return np.asarray(np.log(predictions.clip(1e-300)), np.float32)

    def unpack(self, packed: NDArray[Any]) -> Floats:
        return np.exp(packed.astype(np.float64))

    def tile_scores(self, scores: Tensor) -> Tensor:
        """Per-class logits mean something only relative to each other."""
        return scores[:, 1] - scores[:, 0] if self.outputs == 2 else scores.log_softmax(1)

    @property
    def tile_columns(self) -> Sequence[str]:
        return self.classes

    @property
    def metrics(self) -> list[str]:
        return [metric for metric in self.catalogue if self.ordered or metric != "kappa"]

    @property
    def ranking_metric(self) -> str:
        return "kappa" if self.ordered else "auc" if self.outputs == 2 else "balanced_accuracy"

    @property
    def main_metrics(self) -> list[str]:
        return ["balanced_accuracy", "auc"]

    def chance(self, labels: Labels, count: int, balance: bool) -> Floats:
        """Like the poolers, a control takes the classes as equally likely if training does."""
        counts = self._counts(labels)
        odds = (counts > 0 if balance else counts).astype(np.float64)
        return np.tile(odds / odds.sum(), (count, 1))

    def from_bag_size(self, labels: Labels, sizes: Floats, new: Floats, balance: bool) -> Floats:
        """Linear discriminant analysis."""
        counts = self._counts(labels)
        means = np.bincount(labels, sizes, self.outputs) / counts.clip(1)
        variance = np.mean((sizes - means[labels]) ** 2) + 1e-6
        distance = np.where(counts > 0, (new[:, None] - means) ** 2, np.inf) / (2 * variance)
        odds = self.chance(labels, 1, balance) * np.exp(distance.min(1, keepdims=True) - distance)
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def _counts(self, labels: Labels) -> Indices:
        return np.bincount(labels, minlength=self.outputs)


def describe_classes(counts: dict[str, int]) -> str:
    listed = ", ".join(f"{name} ({count:,})" for name, count in counts.items())
    positive = f". The positive class is '{list(counts)[1]}'" if len(counts) == 2 else ""
    return f"{len(counts)} classes: {listed}{positive}"
