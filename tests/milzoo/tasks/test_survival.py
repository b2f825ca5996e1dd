import numpy as np
import pytest
import torch
from sksurv import metrics as oracle
from sksurv.util import Surv

from milzoo.tasks import Survival


def sample(count=120, seed=0):
    """Whole-number times and coarse risks, so that both tie."""
    random = np.random.default_rng(seed)
    hazard = random.normal(size=count)
    death, loss = random.exponential(12 * np.exp(-hazard)), random.exponential(25, count)
    labels = np.column_stack([np.ceil(np.minimum(death, loss)), death <= loss])
    task = Survival().scored_on(labels).fit(labels)
    logits = (hazard + random.normal(size=count)).round()[:, None] * [1, 0.5, 1, 2]
    return task, labels, logits


def expected(task, labels, predictions):
    outcomes, risk = Surv.from_arrays(labels[:, 1], labels[:, 0]), predictions[:, 0]
    return {
        "c_index": oracle.concordance_index_censored(outcomes["event"], outcomes["time"], risk)[0],
        "uno_c_index": oracle.concordance_index_ipcw(outcomes, outcomes, risk, task.times[-1])[0],
        "integrated_brier": oracle.integrated_brier_score(
            outcomes, outcomes, predictions[:, 1:], task.times
        ),
    }


@pytest.mark.parametrize("count", [40, 120, 1500])
def test_metrics_equal_scikit_survivals(count):
    task, labels, logits = sample(count)
    predictions = task.predict(logits)
    assert task.scores(labels, predictions) == pytest.approx(expected(task, labels, predictions))


def test_a_weight_is_a_repetition():
    task, labels, logits = sample()
    predictions, counts = task.predict(logits), np.random.default_rng(0).integers(3, size=120)
    repeated = expected(task, labels.repeat(counts, 0), predictions.repeat(counts, 0))
    (weighted,) = task.weighted("c_index", labels, predictions, 1.0 * counts[None])
    assert weighted == pytest.approx(repeated["c_index"])


def test_reversed_risks_score_below_chance():
    task, labels, logits = sample(600)
    right, wrong = (task.score("c_index", labels, task.predict(z)) for z in (logits, -logits))
    assert right > 0.6
    assert wrong == pytest.approx(1 - right)


def test_bins_hold_equally_many_training_events():
    labels = np.array([[time, 1] for time in range(1, 10)] + [[100, 0], [0.5, 0]])
    assert Survival().fit(labels).edges == (3, 5, 7, 9)


def test_the_loss_is_the_negative_log_likelihood():
    task, labels, logits = sample()
    total = 0.0
    for (time, died), row in zip(labels, logits, strict=True):
        start = 0
        for end, hazard in zip(task.edges, 1 / (1 + np.exp(-row - task.baseline)), strict=True):
            if died and time <= end:
                total -= np.log(hazard)
                break
            if died or time >= (start + end) / 2:
                total -= np.log(1 - hazard)
            start = end
    truth, z = torch.from_numpy(task.encode(labels)), torch.from_numpy(logits)
    assert task.loss(z, truth).item() == pytest.approx(total)
    one_by_one = sum(task.loss(z[[bag]], truth[[bag]]).item() for bag in range(len(z)))
    assert one_by_one == pytest.approx(total)


def test_the_curve_is_the_product_of_the_bins_at_their_ends():
    task, _, logits = sample()
    curves = task.model_copy(update={"times": task.edges}).predict(logits)
    survival = np.cumprod(1 / (1 + np.exp(logits + task.baseline)), axis=1)
    np.testing.assert_allclose(curves, np.column_stack([1 - survival.mean(1), survival]))


def test_events_at_one_time_leave_the_loss_finite():
    labels = np.array([[5.0, 1]] * 6 + [[9, 0], [2, 0]])
    task = Survival().scored_on(labels).fit(labels)
    assert np.isfinite(task.mean_loss(np.zeros((8, 4)), labels))
    assert np.isfinite(task.predict(np.zeros((8, 4)))).all()


def test_a_set_with_no_comparable_pair_is_named():
    task = Survival()
    assert "no comparable pair" in task.test_problem(np.array([[9.0, 1], [3, 0], [4, 0]]))
    assert task.test_problem(np.array([[3.0, 1], [3, 0]])) is None
    assert task.training_problem(np.array([[3.0, 0], [4, 0]])) == "holds no event"
