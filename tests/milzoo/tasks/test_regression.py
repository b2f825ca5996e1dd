import numpy as np
import pytest
from scipy import stats
from sklearn import linear_model, metrics

from milzoo.tasks import Classification, Regression

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(40, 60, 80).astype(float)
PREDICTIONS = (LABELS + 5 * RANDOM.normal(size=80)).round()[:, None]


def oracle(labels, predictions):
    return {
        "spearman": stats.spearmanr(labels, predictions[:, 0]).statistic,
        "r2": metrics.r2_score(labels, predictions),
        "mae": metrics.mean_absolute_error(labels, predictions),
        "rmse": metrics.root_mean_squared_error(labels, predictions),
    }


def test_metrics_equal_scipys_and_scikit_learns_with_ties_and_weights():
    assert Regression().scores(LABELS, PREDICTIONS) == pytest.approx(oracle(LABELS, PREDICTIONS))
    counts = RANDOM.integers(3, size=80)
    for name, value in oracle(LABELS.repeat(counts), PREDICTIONS.repeat(counts, 0)).items():
        weighted = Regression().weighted(name, LABELS, PREDICTIONS, 1.0 * counts[None])
        assert weighted == pytest.approx([value])


def test_a_constant_prediction_scores_zero_and_a_constant_truth_nothing():
    assert Regression().score("spearman", LABELS, np.ones((80, 1))) == 0
    scores = Regression().scores(np.full(80, 0.1), PREDICTIONS)
    assert {name for name, value in scores.items() if np.isnan(value)} == {"spearman", "r2"}


def test_the_head_learns_the_scaled_target_and_predicts_in_its_units():
    task = Regression().fit(LABELS)
    scaled = task.encode(LABELS).astype(float)
    assert (scaled.mean(), scaled.std()) == pytest.approx((0, 1), abs=1e-6)
    np.testing.assert_allclose(task.predict(scaled[:, None])[:, 0], LABELS, rtol=1e-6)
    assert task.mean_loss(np.zeros((80, 1)), LABELS) == pytest.approx(1)


def test_the_linear_model_is_ridge_or_logistic_regression():
    x = np.random.default_rng(1).normal(size=(80, 5)) + (LABELS[:, None] - 50) / 10
    task = Regression().fit(LABELS)
    weight, bias = task.linear_model(x, LABELS, penalty=0.2, balance=True)
    ridge = linear_model.Ridge(alpha=0.2 * 80 / 2).fit(x, LABELS)
    np.testing.assert_allclose(task.predict(x @ weight + bias)[:, 0], ridge.predict(x), atol=0.01)

    task, classes = Classification(classes=("a", "b", "c")), np.digitize(LABELS, [44, 52])
    weight, bias = task.linear_model(x, classes, penalty=0.2, balance=True)
    logistic = linear_model.LogisticRegression(C=1 / (0.2 * 80), class_weight="balanced")
    expected = logistic.fit(x, classes).predict_proba(x)
    np.testing.assert_allclose(task.predict(x @ weight + bias), expected, atol=0.002)
