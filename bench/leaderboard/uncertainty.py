"""How far mean scores could be off, under repeated splits and on a fixed test set.

`times` asks what the same would be with so many times the repeats.
"""

import numpy as np
import pandas as pd

from bench.leaderboard.board import Board
from bench.leaderboard.statistics import Estimates, Noise
from bench.trials.controls import is_control
from milzoo.tasks.base import Floats, Indices

BOOTSTRAP_SAMPLES = 1000


def estimate(board: Board, rows: list[str], times: int = 1) -> Estimates | None:
    """Of the ranking metric. The rows must have a score on the same splits.

    On a fixed test set, a control whose predictions the board lacks is left out.
    """
    info, design = board.info, board.info.design
    if not rows:
        return None
    scores = by_split(board, info.metric)[rows].dropna()
    if not design.fixed_test:
        test_sets = [design.test_sets[repeat][fold] for repeat, fold in scores.index]
        return over_splits(scores, test_sets, design.test_ratio, times)
    named, stored = by_split(board, "key").loc[scores.index], set(board.test_set)
    rows = [row for row in rows if stored >= set(named[row]) or not is_control(row)]
    scores, keys = scores[rows], named[rows].to_numpy()
    if not rows or not stored >= set(keys.flat):
        return None
    labels, patients = board.test_set["labels"], board.test_set["patients"]
    classes = info.task.balance_groups(labels)
    if new := [key for key in keys.flat if (info.metric, key) not in board.resampled]:
        weights = bootstrap_weights(classes, patients, BOOTSTRAP_SAMPLES)
        for key in new:
            predictions = info.task.unpack(board.test_set[key])
            resampled = info.task.weighted(info.metric, labels, predictions, weights)
            board.resampled[info.metric, key] = resampled
    draws = np.array([[board.resampled[info.metric, key] for key in seed] for seed in keys])
    return over_patients(scores, draws, bootstrap_df(classes, patients), times)


def by_split(board: Board, column: str) -> pd.DataFrame:
    """(splits, rows): a column of the trials that succeeded."""
    ok = board.trials[board.trials.status == "ok"]
    return ok.pivot(index=["repeat", "fold"], columns="pooler", values=column)


def over_splits(
    scores: pd.DataFrame, test_sets: list[int], test_ratio: float, times: int = 1
) -> Estimates | None:
    """Nadeau and Bengio's (2003) variance for splits whose training sets overlap.

    Args:
        scores: (trials, rows).
        test_sets: For each trial, a number that is equal where the test sets are.
        test_ratio: The size of a test set over the size of the rest.
    """
    # Seeds on one test set are averaged: they are no new evidence about other patients.
    by_test_set = scores.astype(float).groupby(np.array(test_sets))
    means = by_test_set.mean().to_numpy()
    if (count := len(means)) < 2:
        return None
    deviations, seeds = (means - means.mean(0)) / np.sqrt(count - 1), len(scores) / count
    if seeds < 2:
        count *= times
    elif times > 1:  # The splits are given, so more repeats only average out the training noise.
        gaps = scores.sub(scores.mean(axis=1), axis=0).groupby(np.array(test_sets))
        training, total = gaps.var().mean().sum() / seeds, gaps.mean().var().sum()
        deviations *= np.sqrt(1 - (1 - 1 / times) * min(training / (total or 1), 1))
    noise = Noise(deviations * np.sqrt(1 / count + test_ratio), count - 1)
    return Estimates(list(scores.columns), scores.to_numpy(float).mean(0), [noise])


def over_patients(
    scores: pd.DataFrame, draws: Floats, df: float, times: int = 1
) -> Estimates | None:
    """The variance of a bootstrap over patients, plus that between seeds if there are several.

    Args:
        scores: (seeds, rows).
        draws: (seeds, rows, samples): the same under each draw of patients.
        df: See `bootstrap_df`.
    """
    averaged = draws.mean(0).T
    averaged = averaged[np.isfinite(averaged).all(1)]
    if len(averaged) < 2 or df < 1:
        return None
    # The triangle of a QR decomposition has the same covariance in far fewer lines.
    by_patients = np.linalg.qr(averaged - averaged.mean(0), mode="r")
    noise = [Noise(by_patients / np.sqrt(len(averaged) - 1), df)]
    by_seed, seeds = scores.to_numpy(float), len(scores)
    if seeds > 1:
        deviations = (by_seed - by_seed.mean(0)) / np.sqrt((seeds - 1) * seeds * times)
        # Three seeds can agree by luck, so the other rows' spread counts as up to one more seed.
        lent = float(np.clip((np.count_nonzero(np.ptp(by_seed, axis=0)) - 2) / 2, 0, 1))
        seed_df = seeds * times - 1 + lent
        noise.append(Noise(deviations, seed_df, lent / seed_df))
    return Estimates(list(scores.columns), by_seed.mean(0), noise)


def bootstrap_weights(classes: Indices, patients: Indices, samples: int) -> Floats:
    """(samples, bags): how much each bag counts when patients are resampled within classes.

    A class of n patients gets n - 1 draws, as n would understate the variance (Rao and Wu, 1988).
    """
    random = np.random.default_rng(0)
    _, first, patient = np.unique(patients, return_index=True, return_inverse=True)
    weights = np.zeros((samples, len(first)))
    for label in np.unique(classes[first]):
        members = np.flatnonzero(classes[first] == label)
        size, draws = len(members), max(len(members) - 1, 1)
        weights[:, members] = random.multinomial(draws, [1 / size] * size, samples) * size / draws
    return weights[:, patient]


def bootstrap_df(classes: Indices, patients: Indices) -> float:
    """The degrees of freedom of the bootstrap's variance, most of which comes from rare classes."""
    first = np.unique(patients, return_index=True)[1]
    sizes = np.unique(classes[first], return_counts=True)[1]
    sizes = sizes[sizes > 1]
    return float((1 / sizes).sum() ** 2 / (1 / sizes**2 / (sizes - 1)).sum()) if len(sizes) else 0
