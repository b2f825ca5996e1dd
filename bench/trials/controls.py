"""Classifiers that never look at a tile. A pooler must beat them to have learned anything."""

import numpy as np

from bench.protocol.hashing import digest
from bench.protocol.splits import Split
from bench.trials.records import Record
from milzoo.data.cohort import Cohort
from milzoo.tasks.classification import metrics
from milzoo.tasks.classification.metrics import Floats

# No pooler's name can start with a bracket.
CHANCE = "(chance)"
BAG_SIZE = "(bag size)"
CONTROLS = (BAG_SIZE, CHANCE)


def control_record(control: str, cohort: Cohort, split: Split, balance: bool) -> Record:
    """Like the poolers, a control takes the classes as equally likely if training is balanced."""
    counts = np.bincount(cohort.labels[split.train], minlength=len(cohort.classes))
    odds = np.tile(counts > 0 if balance else counts, (len(split.test), 1)).astype(float)
    if control == BAG_SIZE:
        odds *= _size_likelihood(cohort, split, counts.astype(float))
    probabilities = odds / odds.sum(1, keepdims=True)
    labels = cohort.labels[split.test]
    return Record(
        key=digest(control, split.digest),
        pooler=control,
        repeat=split.repeat,
        fold=split.fold,
        seed=split.seed,
        test=metrics.bag_scores(labels, probabilities, cohort.ordered),
        bags=[cohort.bags[bag] for bag in split.test],
        labels=labels.tolist(),
        probabilities=probabilities,
    )


def _size_likelihood(cohort: Cohort, split: Split, counts: Floats) -> Floats:
    """Linear discriminant analysis of the log of the number of tiles."""
    size, labels = np.log(cohort.store.sizes), cohort.labels[split.train]
    means = np.bincount(labels, size[split.train], len(counts)) / counts.clip(1)
    variance = np.mean((size[split.train] - means[labels]) ** 2) + 1e-6
    distance = np.where(counts > 0, (size[split.test, None] - means) ** 2, np.inf) / (2 * variance)
    return np.asarray(np.exp(distance.min(1, keepdims=True) - distance))
