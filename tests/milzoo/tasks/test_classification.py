import numpy as np
import pytest
from sklearn import metrics as sk

from milzoo.tasks import Classification
from milzoo.tasks.classification import metrics


def task(classes, **more):
    return Classification(classes=tuple("abcde"[:classes]), **more)


def sample(classes, bags=80):
    random = np.random.default_rng(classes)
    labels = random.integers(classes, size=bags)
    # Few distinct values, so that scores tie.
    odds = (
        random.integers(1, 4, (bags, classes))
        + 1.5 * np.eye(classes)[labels] * (labels != 3)[:, None]
    )
    odds[:, 4:] = 0.01  # A class that is never predicted.
    return labels, odds / odds.sum(1, keepdims=True)


def oracle(labels, p):
    guess, binary = p.argmax(1), p.shape[1] == 2
    average = {"average": "binary" if binary else "macro", "zero_division": 0}
    return {
        "accuracy": sk.accuracy_score(labels, guess),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, guess),
        "precision": sk.precision_score(labels, guess, **average),
        "recall": sk.recall_score(labels, guess, **average),
        "f1": sk.f1_score(labels, guess, **average),
        "auc": sk.roc_auc_score(labels, p[:, 1] if binary else p, multi_class="ovr"),
        "cross_entropy": sk.log_loss(labels, p),
        "kappa": sk.cohen_kappa_score(labels, guess, weights="quadratic"),
    }


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_metrics_equal_scikit_learns(classes):
    labels, p = sample(classes)
    assert task(classes, ordered=True).scores(labels, p) == pytest.approx(oracle(labels, p))
    assert "kappa" not in task(classes).scores(labels, p)


@pytest.mark.parametrize("classes", [2, 5])
def test_a_weight_is_a_repetition(classes):
    labels, p = sample(classes)
    weights = np.random.default_rng(0).integers(3, size=(2, len(labels)))
    for row, counts in enumerate(weights):
        for name, value in oracle(labels.repeat(counts), p.repeat(counts, axis=0)).items():
            assert task(classes).weighted(name, labels, p, weights * 1.0)[row] == pytest.approx(
                value
            )


def test_a_class_that_no_test_set_has_is_left_out_of_the_mean():
    labels, p = sample(3)
    labels, p = labels[labels != 1], p[labels != 1]
    scores = task(3).scored_on(labels).scores(labels, p)
    assert scores["auc"] == pytest.approx(
        np.mean([sk.roc_auc_score(labels == c, p[:, c]) for c in (0, 2)])
    )
    assert scores["f1"] == pytest.approx(
        sk.f1_score(labels, p.argmax(1), labels=[0, 2], average="macro")
    )


def test_an_undefined_metric_is_nan_and_not_zero():
    scores = task(2).scores(np.array([0, 0]), np.array([[0.9, 0.1], [0.8, 0.2]]))
    assert {name for name, value in scores.items() if np.isnan(value)} == {
        "precision",
        "recall",
        "f1",
        "auc",
    }


def test_tile_auc_skips_unlabelled_tiles():
    labels = np.array([0, 1, -1, 1, 0, -1], dtype=np.int16)
    scores = np.array([0.1, 0.7, 9, 0.2, 0.3, -9])
    assert metrics.instance_auc(labels, scores) == 0.75
    assert np.isnan(metrics.instance_auc(labels[[2, 5]], scores[[2, 5]]))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_set_that_lacks_a_class_of_the_others_has_no_mean_over_classes(classes):
    labels, p = sample(classes)
    scored, kept = task(classes).scored_on(labels), labels != 1
    scores = scored.scores(labels[kept], p[kept])
    assert {name for name, value in scores.items() if not np.isnan(value)} == {
        "accuracy",
        "cross_entropy",
    }
    assert scored.test_problem(labels[kept]) == "lacks the class 'b'"
    assert scored.scores(labels, p) == pytest.approx(task(classes).scores(labels, p))
