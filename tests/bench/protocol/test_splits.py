from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.protocol.settings import Settings
from bench.protocol.splits import make_splits
from milzoo import InputError
from milzoo.data.cohort import Cohort, GivenSplit
from milzoo.tasks import Classification


def cohort(labels, patients=None, sites=None):
    def text(values):
        return None if values is None else tuple(map(str, values))

    bags, classes = text(range(len(labels))), text(range(max(labels) + 1))
    task, slides = Classification(classes=classes), tuple(zip(bags))
    return Cohort(None, bags, task, np.array(labels), text(patients), text(sites), slides)


def splits_of(cohort, **changes):
    return make_splits(cohort, Settings().updated({"split": changes}))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(1, 4), min_size=30, max_size=60), st.integers(2, 4), st.integers(2, 5))
def test_parts_cover_the_cohort_and_share_no_patient(slides, classes, folds):
    patients = np.repeat(np.arange(len(slides)), slides)
    splits = splits_of(cohort(patients % classes, patients), folds=folds, repeats=2)
    for split in splits:
        assert sorted(np.concatenate(list(split.parts.values()))) == list(range(len(patients)))
        assert sum(len(set(patients[bags])) for bags in split.parts.values()) == len(slides)
    for repeat in (0, 1):
        tested = np.concatenate([split.test for split in splits if split.repeat == repeat])
        assert sorted(tested) == list(range(len(patients)))
    assert len({split.seed for split in splits}) == 2 * folds


def test_folds_are_stratified():
    labels = np.repeat([0, 1, 2], [100, 25, 50])
    for split in splits_of(cohort(labels)):
        assert np.bincount(labels[split.test]).tolist() == [20, 5, 10]
        assert np.bincount(labels[split.val]).tolist() == [16, 4, 8]


def test_one_fold_is_a_hold_out():
    (split,) = splits_of(cohort([0] * 49 + [1] * 51), folds=1, repeats=1, test=0.25, val=20 / 75)
    assert [len(bags) for bags in split.parts.values()] == [55, 20, 25]


def test_repeats_differ_and_more_repeats_keep_the_first():
    few, more = (splits_of(cohort([0, 1] * 30), repeats=n) for n in (2, 3))
    assert [split.digest for split in few] == [split.digest for split in more[:10]]
    assert set(few[0].test) != set(few[5].test)


def test_sites_stay_whole_even_when_a_patient_links_two():
    sites, patients = np.arange(120) // 6, np.arange(120)
    patients[119] = 0
    for split in splits_of(cohort([0, 1] * 60, patients, sites), group="site"):
        assert sum(len(set(sites[bags])) for bags in split.parts.values()) == 20
        assert sum(len(set(patients[bags])) for bags in split.parts.values()) == 119


@pytest.mark.parametrize("sizes", [(20, 30, 40), (30, 30, 30, 30)])
def test_each_of_a_few_sites_can_be_held_out(sizes):
    sites = np.repeat(np.arange(len(sizes)), sizes)
    few = cohort([0, 1] * (len(sites) // 2), sites=sites)
    for split in splits_of(few, group="site", folds=len(sizes)):
        assert [len(set(sites[bags])) for bags in split.parts.values()] == [len(sizes) - 2, 1, 1]


def test_a_given_split_gets_validation_from_its_training_part():
    bags = np.arange(50)
    fixed = replace(cohort([0, 1] * 25), splits=(GivenSplit(bags[:40], bags[:0], bags[40:]),))
    splits = splits_of(fixed)
    assert [split.test.tolist() for split in splits] == [list(range(40, 50))] * 3
    assert all(len(split.val) == 8 and split.val.max() < 40 for split in splits)


def test_a_given_split_that_shares_a_site_is_refused_for_a_site_split():
    bags = np.arange(60)
    fixed = cohort([0, 1] * 30, sites=bags // 7)
    fixed = replace(fixed, splits=(GivenSplit(bags[:40], bags[:0], bags[40:]),))
    with pytest.raises(InputError, match="shares a site"):
        splits_of(fixed, group="site")


def test_too_few_patients_or_no_sites_are_refused():
    with pytest.raises(InputError, match="3 patients are too few"):
        splits_of(cohort([0, 1, 0]))
    with pytest.raises(InputError, match="--site-column"):
        splits_of(cohort([0, 1] * 20), group="site")
