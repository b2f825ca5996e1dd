"""Run this file as a script to print the error rates that docs/statistics.md quotes."""

import numpy as np
import pytest
from scipy import stats

from bench.leaderboard import statistics
from milzoo.tasks.classification import metrics

RUNS = 1000


def resampled_rate(gap, runs=RUNS, patients=200, folds=5, repeats=3):
    """How often two nearest-centroid learners with noisy weights are called different.

    They see one cohort through five shared features and five of their own each.
    """
    random = np.random.default_rng(0)
    labels, called = np.arange(patients) % 2 * 2 - 1, 0
    for _ in range(runs):
        x = random.normal(size=(2, patients, 10))
        x[1, :, :5] = x[0, :, :5]
        x += labels[:, None] * np.array([0.25 + gap, 0.25])[:, None, None]
        fold = np.array([random.permutation(patients) % folds for _ in range(repeats)])
        test = (fold[:, None] == np.arange(folds)[:, None]).reshape(-1, patients)
        weights = ~test @ (x * labels[:, None]) / (~test).sum(1, keepdims=True)
        weights += 0.1 * random.normal(size=weights.shape)
        right = np.sign(weights @ x.transpose(0, 2, 1)) == labels
        accuracy = (right * test).sum(2) / test.sum(1)
        called += statistics.corrected_t(accuracy[0] - accuracy[1], 1 / (folds - 1)).p < 0.05
    return called / runs


def bootstrap_rate(gap, seeds, seed_noise, runs=RUNS, patients=60):
    """The same on a fixed test set of two slides a patient, where each seed finds a better or a
    worse model: a `seed_noise` of 0.1 moves the AUC by about 0.02."""
    random = np.random.default_rng(0)
    patient = np.arange(2 * patients) // 2
    labels, called = patient % 2, 0
    weights = statistics.bootstrap_weights(labels, patient, 100)
    weights = np.vstack([np.ones(len(labels)), weights])
    for _ in range(runs):
        hard = random.normal(size=patients) + 0.4 * random.normal(size=(2, 1, patients))
        skill = np.array([[1.4 + gap], [1.4]]) + seed_noise * random.normal(size=(2, seeds))
        scores = hard[..., patient] + skill[..., None] * labels
        scores += 0.2 * random.normal(size=scores.shape)
        auc = np.array(
            [[metrics.area_under_roc(labels == 1, s, weights) for s in p] for p in scores]
        )
        gaps = auc[0] - auc[1]
        called += statistics.paired_bootstrap(gaps[:, 0], gaps[:, 1:], patients).p < 0.05
    return called / runs


def test_corrected_t_rarely_tells_equal_learners_apart():
    assert resampled_rate(gap=0) <= 0.07


def test_corrected_t_finds_a_real_gap():
    assert resampled_rate(gap=0.2, runs=200) >= 0.8


@pytest.mark.parametrize(("seeds", "seed_noise"), [(3, 0.1), (3, 0.4), (10, 0.1)])
def test_bootstrap_rarely_tells_equal_learners_apart(seeds, seed_noise):
    assert bootstrap_rate(0, seeds, seed_noise) <= 0.07


def test_bootstrap_finds_a_real_gap():
    assert bootstrap_rate(0.8, 3, 0.1, runs=200) >= 0.8


def test_corrected_t_is_a_t_test_with_a_wider_error():
    differences = np.random.default_rng(0).normal(0.02, 0.03, 50)
    plain = stats.ttest_1samp(differences, 0)
    uncorrected = statistics.corrected_t(differences, 0)
    assert uncorrected.p == pytest.approx(plain.pvalue)
    assert uncorrected.interval == pytest.approx(tuple(plain.confidence_interval()))
    corrected = statistics.corrected_t(differences, 1 / 9)
    assert corrected.error / uncorrected.error == pytest.approx(2.56, abs=0.005)


def test_the_detectable_gap_is_detected_four_times_in_five():
    difference = statistics.Difference(0, 0.01, 14)
    shift, critical = difference.detectable(3) / 0.01, stats.t.ppf(1 - 0.025 / 3, 14)
    assert stats.nct.sf(critical, 14, shift) == pytest.approx(0.8, abs=0.02)


def test_differences_without_variance():
    assert statistics.corrected_t(np.zeros(15), 0.25).p == 1
    assert statistics.corrected_t(np.full(5, 0.25), 0.25).p == stats.binomtest(5, 5).pvalue
    assert statistics.corrected_t(np.ones(1), 0.25) is None
    assert statistics.paired_bootstrap(np.ones(1), np.ones((1, 50)), 20) is None


def test_the_bootstrap_keeps_patients_whole_and_classes_at_their_size():
    patients, labels = np.array([5, 5, 1, 2, 3, 3, 4]), np.array([0, 0, 0, 1, 1, 1, 1])
    weights = statistics.bootstrap_weights(labels, patients, 200)
    assert (weights[:, 0] == weights[:, 1]).all()
    assert (weights[:, [0, 2]].sum(1) == 2).all()
    assert (weights[:, [3, 4, 6]].sum(1) == 3).all()
    assert weights.std(0).min() > 0.5


def test_holm():
    assert statistics.holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx(
        [0.04, 0.09, 0.09, 0.025, 0.9]
    )


if __name__ == "__main__":
    print("corrected t", resampled_rate(0), resampled_rate(0.2))
    for case in [(3, 0.1), (3, 0.4), (10, 0.1)]:
        print("bootstrap", case, bootstrap_rate(0, *case), bootstrap_rate(0.8, *case))
