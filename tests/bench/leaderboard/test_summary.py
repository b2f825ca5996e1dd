from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bench.leaderboard import index
from bench.leaderboard.board import Row
from bench.leaderboard.summary import summarise
from tests.cohorts import run

NOISE = np.random.default_rng(0).normal(0, 0.02, (4, 15))


@pytest.fixture
def board_of(tmp_path, no_report):
    """A board of 5 folds x 3 repeats, with made-up AUCs."""
    base = run(
        tmp_path / "base", settings={"split.folds": 5, "split.repeats": 3, "train.epochs": 1}
    ).board

    def make(name="made-up", **scores):
        trials = base.trials.query("pooler == 'mean'")
        trials = pd.concat(trials.assign(pooler=pooler, auc=auc) for pooler, auc in scores.items())
        changes = {"rows": dict.fromkeys(scores, Row()), "dataset": name}
        info = base.info.model_copy(update=changes, deep=True)
        return replace(base, folder=tmp_path / name, info=info, trials=trials)

    return make


def corrected_p(differences, ratio):
    error = np.sqrt((1 / len(differences) + ratio) * differences.var(ddof=1))
    return 2 * stats.t.sf(abs(differences.mean()) / error, len(differences) - 1)


def test_gaps_are_paired_corrected_and_marked(board_of):
    shared = 0.8 + 5 * NOISE[3]  # Hard folds are hard for all, and pairing takes that out.
    scores = {
        "attention": shared + NOISE[0],
        "near": shared + NOISE[1],
        "far": shared + NOISE[2] - 0.1,
    }
    table = summarise(board_of(**scores)).set_index("pooler")
    gap = scores["far"] - scores["attention"]
    assert table.difference["far"] == pytest.approx(gap.mean())
    assert table.p["far"] == pytest.approx(2 * corrected_p(gap, 1 / 4))
    assert table.tied_with_best.to_dict() == {"attention": True, "near": True, "far": False}
    assert table.index[-1] == "far"


def test_seeds_on_one_test_set_are_not_counted_as_new_splits(board_of):
    board = board_of(attention=0.8 + NOISE[0], other=0.82 + NOISE[1])
    board.info.design.test_sets = [[0, 1, 2, 3, 4]] * 3
    gap = (0.02 + NOISE[1] - NOISE[0]).reshape(3, 5).mean(0)
    assert summarise(board).set_index("pooler").p["other"] == pytest.approx(corrected_p(gap, 1 / 4))


def test_the_index_claims_nothing_from_too_few_data_sets(tmp_path, board_of):
    def text_after(names):
        for name in names:
            board_of(f"set{name}", good=0.9 + name / 100, poor=0.6).write()
        index.write_index(tmp_path)
        return (tmp_path / "README.md").read_text()

    few = text_after(range(5))
    assert "| good | 1 |" in few
    assert "5 data sets are too few" in few
    assert "Holm-corrected): good and poor." in text_after([5])


def test_a_readme_of_the_users_own_is_not_overwritten(tmp_path):
    (tmp_path / "README.md").write_text("Mine")
    index.write_index(tmp_path)
    assert (tmp_path / "README.md").read_text() == "Mine"
