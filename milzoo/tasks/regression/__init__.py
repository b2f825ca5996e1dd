"""Predicting a number. Labels are (bags,), and predictions are (bags, 1) in the same units."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from milzoo.tasks.base import Floats, Indices, Labels, Metric, Task
from milzoo.tasks.regression import metrics

_STRATA = 5


class Regression(Task):
    """The head learns the target on the training set's scale, by the squared error.

    Attributes:
        mean, std: Of the training labels.
    """

    catalogue = {
        "spearman": Metric("Spearman correlation", metrics.spearman, limits=(-1, 1)),
        "r2": Metric("R²", metrics.r2, limits=(-np.inf, 1)),
        "mae": Metric("Mean absolute error", metrics.mae, lower_is_better=True, limits=(0, np.inf)),
        "rmse": Metric(
            "Root mean squared error", metrics.rmse, lower_is_better=True, limits=(0, np.inf)
        ),
    }
    loss_title = "squared error of the scaled target"

    kind: Literal["regression"] = "regression"
    mean: float = 0.0
    std: float = 1.0

    def describe(self, labels: Labels) -> str:
        low, median, high = np.percentile(labels, [0, 50, 100])
        return f"Regression: values from {low:.4g} to {high:.4g}, with a median of {median:.4g}"

    def strata(self, labels: Labels) -> Indices:
        """Fifths of the target's distribution."""
        return np.searchsorted(np.quantile(labels, np.arange(1, _STRATA) / _STRATA), labels)

    def training_problem(self, labels: Labels) -> str | None:
        return self.test_problem(labels)

    def test_problem(self, labels: Labels) -> str | None:
        return "holds one value only" if np.ptp(labels) == 0 else None

    @property
    def outputs(self) -> int:
        return 1

    def fit(self, labels: Labels) -> Self:
        std = labels.std() if np.ptp(labels) else 1  # A small `train.fraction` can leave one value.
        return self.model_copy(update={"mean": float(labels.mean()), "std": float(std)})

    def encode(self, labels: Labels) -> NDArray[Any]:
        return ((labels - self.mean) / self.std).astype(np.float32)

    def loss(self, logits: Tensor, truth: Tensor, reduction: str = "sum") -> Tensor:
        errors = (logits[:, 0] - truth).square()
        return errors.sum() if reduction == "sum" else errors

    def predict(self, logits: Floats) -> Floats:
        return self.mean + self.std * logits

    def label_columns(self, labels: Labels) -> dict[str, NDArray[Any]]:
        return {"label": labels}

    def prediction_columns(self, predictions: Floats) -> dict[str, NDArray[Any]]:
        return {"prediction": predictions[:, 0]}

    def label_text(self, label: Any) -> str:
        return f"{label:.4g}"

    def prediction_text(self, prediction: Floats) -> str:
        return f"predicted {prediction[0]:.4g}"
