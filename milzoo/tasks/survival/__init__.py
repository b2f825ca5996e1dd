"""Predicting the time to an event, such as death, that some patients have not had yet.

Labels are (bags, 2): the time, and 1 if the event happened then or 0 if follow-up ended.
Predictions are the risk, and then the chance of being free of the event at each of `times`.
"""

from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from milzoo.errors import counted
from milzoo.tasks.base import Floats, Indices, Labels, Metric, Task
from milzoo.tasks.survival import metrics

BINS = 4

_TIMES = 10


class Survival(Task):
    """A discrete-time hazard model (Gensheimer and Narasimhan, 2019).

    Time is cut into bins that hold equally many training events. The head gives one logit for each
    bin: how far the log-odds of an event in it, having reached it, lie above the training set's.

        S_k  = product over j <= k of (1 - hazard_j)
        risk = 1 - the mean of S_k, so a higher risk always means an earlier event

    The loss is the negative log-likelihood. It is a sum over bags, so any batch size will do.

    Attributes:
        edges: The end of each bin. The last is the last training event.
        baseline: The log-odds of the training set's hazard in each bin.
        times: Where the survival curve is scored. Uno's C counts events before the last of them.
    """

    catalogue = {
        "c_index": Metric("C-index", metrics.harrell_c),
        "uno_c_index": Metric("Uno's C-index", metrics.uno_c),
        "integrated_brier": Metric(
            "Integrated Brier score", metrics.integrated_brier, lower_is_better=True
        ),
    }
    loss_title = "negative log-likelihood"

    kind: Literal["survival"] = "survival"
    edges: tuple[float, ...] = ()
    baseline: tuple[float, ...] = ()
    times: tuple[float, ...] = ()

    def describe(self, labels: Labels) -> str:
        events, median = int(labels[:, 1].sum()), np.median(labels[:, 0])
        censored = len(labels) - events
        return (
            f"Survival: {counted(events, 'event')} and {censored:,} censored, "
            f"with a median time of {median:.4g}"
        )

    def strata(self, labels: Labels) -> Indices:
        return labels[:, 1].astype(np.int64)

    def training_problem(self, labels: Labels) -> str | None:
        return None if labels[:, 1].any() else "holds no event"

    def test_problem(self, labels: Labels) -> str | None:
        if np.isnan(self.score("c_index", labels, np.zeros((len(labels), 1)))):
            return "has no comparable pair: no event comes before another patient's follow-up ends"
        return None

    def scored_on(self, labels: Labels) -> Self:
        """From the 10th to the 80th percentile of follow-up, where enough patients remain."""
        first, last = np.percentile(labels[:, 0], [10, 80])
        times = np.linspace(first, last, _TIMES)
        return self.model_copy(update={"times": tuple(times.tolist())})

    @property
    def outputs(self) -> int:
        return BINS

    @property
    def linear_outputs(self) -> int:
        """One effect for all bins, as in Cox's model."""
        return 1

    def fit(self, labels: Labels) -> Self:
        edges = np.quantile(labels[labels[:, 1] == 1, 0], np.arange(1, BINS + 1) / BINS)
        task = self.model_copy(update={"edges": tuple(edges.tolist())})
        at_risk, event = task._outcomes(labels)
        hazard = (event.sum(0) + 0.5) / (at_risk.sum(0) + 1)
        return task.model_copy(update={"baseline": tuple(np.log(hazard / (1 - hazard)).tolist())})

    def encode(self, labels: Labels) -> NDArray[Any]:
        """(bags, 3, bins): whether the bag counts in a bin, its event there, and the baseline."""
        at_risk, event = self._outcomes(labels)
        baseline = np.broadcast_to(self.baseline, event.shape)
        return np.stack([at_risk, event, baseline], axis=1).astype(np.float32)

    def _outcomes(self, labels: Labels) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Two (bags, bins) masks. A censored bag has survived a bin once it is halfway through."""
        time, died = labels[:, :1], labels[:, 1:] == 1
        ends = np.array(self.edges)
        own_bin = np.searchsorted(ends, time)
        middles = (np.append(0, ends[:-1]) + ends) / 2
        bins = np.arange(BINS)
        return np.where(died, bins <= own_bin, time >= middles), died & (bins == own_bin)

    def loss(self, logits: Tensor, truth: Tensor, reduction: str = "sum") -> Tensor:
        at_risk, event, baseline = truth.to(logits.dtype).unbind(1)
        losses = F.binary_cross_entropy_with_logits(
            logits + baseline, event, at_risk, reduction=reduction
        )
        return losses if reduction == "sum" else losses.sum(1)

    def predict(self, logits: Floats) -> Floats:
        log_survival = F.logsigmoid(-torch.from_numpy(logits + self.baseline)).cumsum(1).numpy()
        knots = np.append(0, self.edges)
        # Within a bin the hazard is constant, and after the last there is none.
        mixing = np.array([np.interp(self.times, knots, row) for row in np.eye(BINS + 1)[1:]])
        risk = -np.expm1(log_survival).mean(1)
        return np.column_stack([risk, np.exp(log_survival @ mixing)])

    def label_columns(self, labels: Labels) -> dict[str, NDArray[Any]]:
        return {"time": labels[:, 0], "event": labels[:, 1].astype(np.int64)}

    def prediction_columns(self, predictions: Floats) -> dict[str, NDArray[Any]]:
        return {"risk": predictions[:, 0]}

    def label_text(self, label: Any) -> str:
        return f"{'event' if label[1] else 'censored'} at {label[0]:.4g}"

    def prediction_text(self, prediction: Floats) -> str:
        return f"risk {prediction[0]:.2f}"
