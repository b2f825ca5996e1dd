"""A board's conclusions, as `leaderboard.csv` has them and as the verdict words them."""

import numpy as np
import pytest
from scipy import stats

from bench.leaderboard import documents, tables, wording
from bench.leaderboard.index import answer
from bench.leaderboard.summary import FORECAST, encoder_gaps, summarise
from bench.leaderboard.verdict import verdict
from milzoo.tasks import Regression
from tests.bench.leaderboard.boards import NOISE, board_of


def corrected_p(differences, ratio=0.25):
    error = np.sqrt((1 / len(differences) + ratio) * differences.var(ddof=1))
    return 2 * stats.t.sf(abs(differences.mean()) / error, len(differences) - 1)


def table_of(board):
    return summarise(board).set_index("pooler")


def said(board):
    return " ".join(verdict(board, summarise(board)))


def test_gaps_are_paired_corrected_and_marked(tmp_path):
    shared = 0.7 + 5 * NOISE[3]  # Hard folds are hard for all, and pairing takes that out.
    scores = {"a": shared + NOISE[0], "near": shared + NOISE[1], "far": shared + NOISE[2] - 0.06}
    table = table_of(board_of(tmp_path, scores))
    gap = scores["far"] - scores["a"]
    assert table.difference["far"] == pytest.approx(gap.mean())
    assert corrected_p(gap) < table.p["far"] < 2 * corrected_p(gap)
    assert table.tied_with_best.to_dict() == {"a": True, "near": True, "far": False}
    assert table["rank"]["far"] == 3
    assert (table.score_low < table.auc_mean).all()
    assert (table.auc_mean < table.score_high).all()


def test_seeds_on_one_test_set_are_not_counted_as_new_splits(tmp_path):
    board = board_of(tmp_path, {"a": 0.8 + NOISE[0], "b": 0.82 + NOISE[1]})
    board.info.design.test_sets = [[0, 1, 2, 3, 4]] * 3
    gap = (0.02 + NOISE[1] - NOISE[0]).reshape(3, 5).mean(0)
    row = table_of(board).loc["b"]
    assert row.p == pytest.approx(corrected_p(gap))
    assert 0.7 * row.detectable < row[FORECAST] < row.detectable


@pytest.mark.parametrize(("metric", "sign"), [("spearman", 1), ("mae", -1)])
def test_the_verdict_follows_the_metrics_direction(tmp_path, metric, sign):
    levels = {"poor": 0, "good": 0.3, "(linear probe)": 0.15, "(chance)": -0.2}
    scores = {row: 0.5 + sign * (up + NOISE[n]) for n, (row, up) in enumerate(levels.items())}
    board = board_of(tmp_path, scores, metric, Regression())
    lead, probe, reach = verdict(board, summarise(board))
    assert lead.startswith("good has the best")
    assert lead.endswith("its lead over poor is shown.")
    assert probe.startswith("good is shown to beat the linear probe")
    assert probe.endswith("the probe beats poor.")
    table = table_of(board)
    assert f"below about {table.detectable['good']:.3f} could be missed" in reach
    assert "only more patients" in reach
    assert table.probe_p["good"] < 0.05
    assert table.score_low.notna().all()
    shown = tables.scores_table(board, summarise(board))
    assert shown.best[1] == ("high" if sign > 0 else "low")
    assert shown.values[0, 1] == pytest.approx(scores["good"].mean())
    assert shown.apart == {2: "control", 3: "control"}


def test_noise_shows_no_lead(tmp_path):
    rows = [*(f"p{n}" for n in range(26)), "(linear probe)", "(chance)"]
    text = said(board_of(tmp_path, dict(zip(rows, 0.5 + NOISE, strict=False))))
    assert "no lead is shown" in text
    assert "No pooler is shown to beat the linear probe" in text
    assert "or even chance" in text


def test_a_lead_is_not_claimed_beside_an_interval_that_holds_zero(tmp_path):
    noise = (NOISE[0] - NOISE[0].mean()) / NOISE[0].std(ddof=1)
    gap = 0.02 * (noise + 1.95 * np.sqrt(1 / 15 + 0.25))
    assert 0.05 < corrected_p(gap) < 0.1
    board = board_of(tmp_path, {"a": 0.8, "b": 0.8 + gap})
    assert table_of(board).tied_with_best.to_dict() == {"b": True, "a": False}
    assert "borderline" in said(board)


def test_equal_scores_are_called_so(tmp_path):
    text = said(board_of(tmp_path, {"a": 1.0, "b": 1.0}))
    assert text.startswith("a and b share the best AUC, 1.000 (95% interval 0.978 to 1.000).")
    assert "the very same score" in text


def test_one_repeat_is_told_that_more_would_help(tmp_path):
    scores = {"a": 0.8 + NOISE[0], "b": 0.8 + NOISE[1]}
    board = board_of(tmp_path, scores)
    board.trials = board.trials[board.trials.repeat == 0]
    board.info.design.test_sets = [[0, 1, 2, 3, 4]]
    error = np.sqrt(1 / 10 + 0.25) * (NOISE[1] - NOISE[0])[:5].std(ddof=1)
    expected = stats.t.ppf([0.975, 0.8], 9).sum() * error
    assert f"split.repeats=2 would bring to about {expected:.3f}" in said(board)


@pytest.mark.parametrize("fault", ["failed", "undefined", "outdated"])
def test_only_complete_and_current_rows_are_ranked(tmp_path, fault):
    first = {"failed": None, "undefined": np.nan, "outdated": 0.99}[fault]
    scores = {"odd:k=3": [first, *[0.99] * 14], "a": 0.8 + NOISE[0], "b": 0.7 + NOISE[1]}
    board = board_of(tmp_path, scores)
    board.info.rows["odd:k=3"].outdated = fault == "outdated"
    summary = summarise(board)
    assert summary.pooler.tolist() == ["a", "b", "odd:k=3"]
    assert summary.loc[2, ["rank", "p", "tied_with_best", "score_low"]].isna().all()
    assert summary.reference[0] == "a"
    table = tables.scores_table(board, summary)
    assert table.apart == {2: "not ranked"}
    assert all(row != 2 for row, _ in table.bold)
    assert answer(board).startswith("a, AUC")
    notes = " ".join(wording.findings(board, summary))
    if fault == "outdated":
        assert "earlier code made it: odd:k=3" in notes
        assert "python -m bench run --suite my.toml --poolers odd:k=3" in notes
    else:
        assert "odd:k=3 is not ranked or tested: its AUC comes from 14 of 15 splits" in notes


def test_no_mark_without_a_test(tmp_path):
    board = board_of(tmp_path, {"a": 0.8 + NOISE[0], "broken": None, "(chance)": 0.5})
    assert summarise(board).tied_with_best.isna().all()
    page = documents.as_markdown(board, summarise(board))
    assert "Could be best" not in page
    assert "| a | 0." in page
    assert page.splitlines()[2].startswith("Target: TP53 (2 classes)")
    board.info.rows["a"].outdated = True
    assert said(board).startswith("Nothing is ranked")


def test_encoders_are_compared_pooler_by_pooler(tmp_path):
    levels = {"a on uni": 0.9, "b on uni": 0.8, "a on conch": 0.7, "b on conch": 0.8}
    levels |= {"(linear probe) on uni": 0.9, "(linear probe) on conch": 0.6}
    scores = {row: level + NOISE[n] for n, (row, level) in enumerate(levels.items())}
    board = board_of(tmp_path, scores)
    gaps = encoder_gaps(board).set_index("pooler")
    gap = scores["b on uni"] - scores["b on conch"]
    assert gaps.loc["b", ["features", "versus"]].tolist() == ["uni", "conch"]
    assert gaps.difference["b"] == pytest.approx(gap.mean())
    assert gaps.p["b"] > corrected_p(gap) > 0.05
    assert "uni beats conch with a and (linear probe)." in said(board)
    probe = scores["a on conch"] - scores["(linear probe) on conch"]
    assert table_of(board).probe_difference["a on conch"] == pytest.approx(probe.mean())


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_errors_in_the_targets_own_units_keep_their_digits(tmp_path, unit):
    board = board_of(tmp_path, {"a": unit * (0.5 + NOISE[0] / 10)}, "mae", Regression())
    cell = tables.scores_table(board, summarise(board)).rows[0][1]
    assert float(cell.split(" ")[0]) == pytest.approx(unit / 2, rel=0.02)
    assert len(cell) < 20
