"""The error rates in docs/statistics.md: `python -m tests.bench.leaderboard.simulation`.

Each learner is a logistic regression, trained by SGD from its own random start and on its own
random batches. It sees a patient through features that all learners share and through features of
its own, so that two learners err on partly the same patients, as two poolers do.
"""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, stdtr

from bench.leaderboard import uncertainty
from milzoo.tasks.classification.metrics import area_under_roc

PATIENTS, TEST_PATIENTS, FOLDS, REPEATS = 200, 100, 5, 3
SHARED, OWN, SIGNAL = 8, 4, 0.45
SAMPLES = 200


def draw(random, labels, signals):
    """(learners, patients, features). A learner's signal is how far its classes lie apart."""
    x = random.normal(size=(len(signals), len(labels), SHARED + OWN))
    x[:, :, :SHARED] = x[0, :, :SHARED]
    return x + signals[:, None, None] * (labels[:, None] - 0.5)


def train(random, x, labels, training_sets, start=0.1):
    """(learners, sets, features): a model from each learner on each training set."""
    learners, sets = np.arange(len(x))[:, None, None], np.arange(len(training_sets))[:, None]
    weights = start * random.normal(size=(len(x), len(training_sets), x.shape[2]))
    for _ in range(10):
        places = random.integers(training_sets.shape[1], size=(*weights.shape[:2], 16))
        batch = training_sets[sets, places]
        inputs = x[learners, batch]
        errors = expit((inputs @ weights[..., None])[..., 0]) - labels[batch]
        weights -= 0.3 * (errors[..., None, :] @ inputs)[..., 0, :] / 16
    return weights


def true_auc(weights, signals):
    """Each model's AUC on all the patients there could be."""
    return ndtr(signals[:, None] * weights.sum(2) / np.linalg.norm(weights, axis=2) / np.sqrt(2))


def repeated_folds(random, signals):
    """The estimates, each learner's true AUC, and the p value of each pair by the first release."""
    labels = np.arange(PATIENTS) % 2
    x = draw(random, labels, signals)
    dealt = [
        np.hstack(
            [random.permutation(np.flatnonzero(labels == c)).reshape(FOLDS, -1) for c in (0, 1)]
        )
        for _ in range(REPEATS)
    ]
    tests = np.vstack(dealt)
    trains = np.array([np.delete(folds, f, 0).ravel() for folds in dealt for f in range(FOLDS)])
    weights = train(random, x, labels, trains)
    negative, positive = np.split((x[:, tests] @ weights[..., None])[..., 0], 2, axis=2)
    auc = (positive[..., None] > negative[..., None, :]).mean((2, 3))
    ratio = 1 / (FOLDS - 1)
    estimates = uncertainty.over_splits(_frame(auc), list(range(len(tests))), ratio)
    gaps = _pair_gaps(auc)
    error = np.sqrt((1 / len(tests) + ratio) * gaps.var(1, ddof=1))
    p = 2 * stdtr(len(tests) - 1, -np.abs(gaps.mean(1)) / error)
    return estimates, true_auc(weights, signals).mean(1), p


def fixed_test(random, signals, start=0.1):
    """The same on one split. All learners train on the same noise, so equal ones tie exactly."""
    labels, tested = np.arange(PATIENTS) % 2, np.arange(TEST_PATIENTS) % 2
    shift = (signals - signals[0])[:, None, None] * (labels[:, None] - 0.5)
    x, everyone = draw(random, labels, signals[:1]) + shift, np.arange(PATIENTS)
    weights = train(random, x, labels, np.tile(everyone, (REPEATS, 1)), start)
    many = train(random, x[[0, -1]], labels, np.tile(everyone, (300, 1)), start)
    first, rest = true_auc(many, signals[[0, -1]]).mean(1)
    scores = weights @ draw(random, tested, signals).transpose(0, 2, 1)
    patients = np.arange(TEST_PATIENTS)
    plain = random.multinomial(
        TEST_PATIENTS // 2, [2 / TEST_PATIENTS] * (TEST_PATIENTS // 2), (SAMPLES, 2)
    )
    plain = plain.transpose(0, 2, 1).reshape(SAMPLES, -1)
    counts = np.vstack(
        [np.ones(TEST_PATIENTS), uncertainty.bootstrap_weights(tested, patients, SAMPLES), plain]
    )
    auc = np.array([[area_under_roc(tested == 1, s, counts) for s in own] for own in scores])
    df = uncertainty.bootstrap_df(tested, patients)
    draws = auc[..., 1 : SAMPLES + 1].transpose(1, 0, 2)
    estimates = uncertainty.over_patients(_frame(auc[..., 0]), draws, df)
    gaps = _pair_gaps(auc)
    by_patients = gaps[..., -SAMPLES:].mean(1).var(1, ddof=1)
    by_seeds = gaps[..., -SAMPLES:].var(1, ddof=1).mean(1) / REPEATS
    variance = by_patients + by_seeds
    df = variance**2 / (by_patients**2 / (TEST_PATIENTS - 1) + by_seeds**2 / (REPEATS - 1))
    p = 2 * stdtr(df, -np.abs(gaps[..., 0].mean(1)) / np.sqrt(variance))
    return estimates, np.where(signals == signals[0], first, rest), p


def fixed_test_unsteady(random, signals):
    """Training starts so far off that the seed matters more than the choice of patients."""
    return fixed_test(random, signals, start=0.5)


def holm_over_all_pairs(means, p):
    """The first release's rule: which learners it rules out."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    out, top = np.zeros(len(means), bool), means.argmax()
    for pair, value in zip(combinations(range(len(means)), 2), adjusted, strict=True):
        if top in pair:
            out[sum(pair) - top] = value < 0.05
    return out


def simulate(design, learners, lead, runs):
    """Shares of runs and learners. The first learner's signal is higher by `lead`."""
    random = np.random.default_rng([learners, round(100 * lead)])
    signals = SIGNAL + lead * (np.arange(learners) == 0)
    lines, intervals, truths = [], [], []
    for _ in range(runs):
        estimates, truth, p = design(random, signals)
        rows = estimates.rows
        out = np.array([not estimates.could_be_best(row, rows, False) for row in rows])
        gaps = estimates.gaps([(row, rows[0]) for row in rows[1:]])
        counted = slice(bool(lead), None)
        lines.append(
            {
                "ruled out": out[counted].mean(),
                "ruled out before": holm_over_all_pairs(estimates.means, p)[counted].mean(),
                "any ruled out": out.any(),
                "lead shown": out.sum() == learners - 1 and _passes(gaps, out),
                "any p < 0.05": any(gap.p < 0.05 for gap in gaps),
                "true gap": truth[0] - truth[-1],
            }
        )
        intervals.append([estimates.interval(row, (0, 1), PATIENTS) for row in rows])
        truths.append(truth)
    # Repeated folds estimate the mean over training sets. A fixed split speaks of its own.
    truths = np.mean(truths, 0) if design is repeated_folds else np.array(truths)
    low, high = np.moveaxis(intervals, 2, 0)
    return pd.DataFrame(lines).mean().to_dict() | {
        "covered": ((low <= truths) & (truths <= high)).mean()
    }


def _passes(gaps, out):
    """The verdict's second condition: the leader's gaps to the reference are shown too."""
    return all(gap.p < 0.05 for gap, behind in zip(gaps, out[1:], strict=True) if out[0] != behind)


def _frame(auc):
    return pd.DataFrame(auc.T, columns=[f"learner {n}" for n in range(len(auc))])


def _pair_gaps(auc):
    first, second = np.triu_indices(len(auc), 1)
    return auc[first] - auc[second]


if __name__ == "__main__":
    for design in (repeated_folds, fixed_test, fixed_test_unsteady):
        for learners in (2, 6, 20):
            for lead in (0, 0.15):
                rates = simulate(design, learners, lead, runs=500)
                figures = ", ".join(f"{name} {rate:.3f}" for name, rate in rates.items())
                print(f"{design.__name__}, {learners} learners, lead {lead}: {figures}", flush=True)
