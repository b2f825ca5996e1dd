import shutil

import numpy as np
import pandas as pd
import pytest

from bench.leaderboard import figure_data
from bench.leaderboard.figure_data import as_lines, from_lines, raster
from bench.leaderboard.prediction_summaries import (
    FALSE_POSITIVE_RATES,
    roc_curve,
    summarise_predictions,
)
from bench.trials.records import Record, Records
from milzoo.errors import InputError
from milzoo.tasks import Regression, Survival
from tests.bench.report.boards import make_board


def record(bags, labels, predictions):
    own = {"bags": list(bags), "labels": np.asarray(labels).tolist()}
    predictions = np.array(predictions, float)[:, None]
    return Record(key="", pooler="", repeat=0, fold=0, seed=0, predictions=predictions, **own)


@pytest.mark.parametrize("unit", [1, 30.4, 1 / 365])
def test_risk_groups_agree_with_scikit_survival(unit):
    compare, estimators = (pytest.importorskip(f"sksurv.{m}") for m in ("compare", "nonparametric"))
    random = np.random.default_rng(0)
    time, event = unit * random.integers(1, 40, 90), random.random(90) < 0.6
    risk = random.normal(size=90) - time / unit / 30
    labels, folds = np.column_stack([time, event]), np.arange(90).reshape(3, 30)
    # Each fold's model has its own offset, and the second repeat would reverse the groups.
    records = [
        record(map(str, fold), labels[fold], sign * risk[fold] + 100 * n)
        for sign in (1, -1)
        for n, fold in enumerate(folds)
    ]
    found = summarise_predictions(Survival(), records, {}).risk
    high = np.concatenate([risk[fold] > np.median(risk[fold]) for fold in folds])
    outcomes = np.array([*zip(event, time, strict=True)], dtype=[("e", bool), ("t", float)])
    assert found.p == pytest.approx(compare.compare_survival(outcomes, high)[1], rel=1e-3)
    for group, own in zip(found.groups.values(), [~high, high], strict=True):
        steps, survival = estimators.kaplan_meier_estimator(event[own], time[own])
        times = (found.step * np.arange(len(group.survival))).round(9)
        expected = np.append(1, survival)[np.searchsorted(steps, times, side="right")]
        np.testing.assert_allclose(group.survival, expected, atol=6e-4)
        assert group.at_risk == [(time[own] >= t).sum() for t in times]
        assert times[-1] >= time.max()


def test_a_patient_with_several_slides_counts_once(tmp_path):
    board = make_board(tmp_path, task=Survival())
    bags = [f"secret-{fold}-{n}" for fold in range(3) for n in range(24)]
    patients = pd.DataFrame({"bag": bags, "patient": np.arange(72) // 2})
    patients.to_csv(board.run_folder / "splits.csv")
    for _ in ("with the list of patients", "and after it is lost"):
        figure_data.refresh(board)
        groups = figure_data.read(board)["mean"].predictions.risk.groups
        assert [group.at_risk[0] for group in groups.values()] == [18, 18]
        (board.run_folder / "splits.csv").unlink(missing_ok=True)


@pytest.mark.parametrize(("risks", "event", "groups"), [([1, 1], 1, 1), ([1, 2], 0, 2)])
def test_equal_risks_or_no_events_allow_no_log_rank_test(risks, event, groups):
    only = record("ab", [[3, event], [5, event]], risks)
    found = summarise_predictions(Survival(), [only], {}).risk
    assert (len(found.groups), found.p) == (groups, None)


def test_a_large_regression_keeps_a_sample_that_spans_the_true_values():
    true = np.random.default_rng(0).permutation(2000) * 1e-7
    records = [record(map(str, range(2000)), true, true * factor) for factor in (2, 3)]
    found = summarise_predictions(Regression(), records, {})
    x, y = np.array(found.points).T
    assert (len(x), found.tested, x[0], x[-1]) == (500, 2000, 0, pytest.approx(true.max()))
    np.testing.assert_allclose(y, 2 * x)


@pytest.mark.parametrize("task", [None, Survival(), Regression()])
def test_the_file_outlives_the_records_and_names_no_test_bag(tmp_path, task):
    board = make_board(tmp_path, ["mean", "max"], task=task, tiles=16)
    figure_data.refresh(board)
    path = board.folder / figure_data.FILE
    before, rows = path.read_bytes(), figure_data.collect(board)
    Records(board.run_folder).file("k0-1").unlink()
    figure_data.refresh(board)
    shutil.rmtree(board.run_folder)
    figure_data.refresh(board)
    assert path.read_bytes() == before
    assert figure_data.read(board) == rows
    assert b"secret" not in before


def test_the_map_of_a_patients_bag_is_named_by_its_first_slide(tmp_path):
    board = make_board(tmp_path, tiles=4)
    (board.run_folder / "slides.csv").write_text("slide,bag\n007,bag 0\n008,bag 0\nNA,bag 1\n")
    (board.run_folder / "splits.csv").write_text("bag,patient\nbag 2,bag 2\nbag 3,P3\n")
    assert [each.slide for each in figure_data.collect(board)["mean"].maps] == [
        "007",
        "NA",
        "",
        "bag 3",
    ]


def test_a_summary_of_other_trials_is_dropped(tmp_path):
    board = make_board(tmp_path, ["mean", "max"])
    figure_data.refresh(board)
    board.trials["key"] = board.trials.key.replace("k1-2", "another")
    assert list(figure_data.read(board)) == ["mean"]
    assert figure_data.collect(board)["max"].trials == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [("<<<<<<< HEAD", "Restore it, or delete it"), ('{"format": 99}', "Upgrade milzoo")],
)
def test_a_file_that_cannot_be_read_is_named_and_not_replaced(tmp_path, text, message):
    board = make_board(tmp_path)
    (board.folder / figure_data.FILE).write_text(text)
    with pytest.raises(InputError, match=rf"figure-data\.json.*{message}"):
        figure_data.refresh(board)
    assert (board.folder / figure_data.FILE).read_text() == text


def test_a_map_survives_as_text():
    image = np.array([[0, np.nan], [0.5, 1]])
    np.testing.assert_allclose(from_lines(as_lines(image)), image, atol=1 / 24)


def test_tied_scores_give_the_diagonal_whatever_their_order():
    curve = roc_curve(np.array([True, True, False, False]), np.zeros(4))
    np.testing.assert_allclose(curve, FALSE_POSITIVE_RATES)


def test_a_sparse_grid_is_drawn_exactly_with_y_downwards():
    coords = 1000 + 256 * np.array([[0.0, 0], [1, 0], [3, 2]])
    expected = np.full((3, 4), np.nan)
    expected[0, 0], expected[0, 1], expected[2, 3] = 1, 2, 3
    np.testing.assert_array_equal(raster(coords, np.array([1.0, 2, 3]), 50), expected)
    assert raster(np.zeros((2, 2)), np.array([1.0, 2]), 50).tolist() == [[2]]


def test_one_high_tile_among_many_stays_in_sight():
    coords, values = np.random.default_rng(0).random((20_000, 2)), np.zeros(20_000)
    values[7] = 1
    image = raster(coords, values, 20)
    assert max(image.shape) == 20
    assert np.nansum(image) == 1
