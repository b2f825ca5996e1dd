import numpy as np
import pytest

import bench
from bench.leaderboard import entries
from tests.cohorts import QUICK, make_bags, run

pytestmark = pytest.mark.usefixtures("no_report")

PROBE = "(linear probe)"


def test_the_probe_reads_the_bag_mean_and_ignores_the_test_labels(tmp_path):
    bags, labels, _ = make_bags(count=90)
    parts, scores = ["train"] * 40 + ["val"] * 20 + ["test"] * 30, []
    for each in (labels, [*labels[:60], *(1 - labels[60:])]):
        suite = bench.Suite.from_bags(bags, each, parts=parts).updated(QUICK)
        scores.append(run(tmp_path, suite=suite).leaderboard.set_index("pooler").auc_mean[PROBE])
    assert scores[0] > 0.9
    assert scores[1] == pytest.approx(1 - scores[0])


def test_controls_are_fitted_once_for_a_board(tmp_path, monkeypatch):
    first = run(tmp_path).trials.query("pooler == @PROBE")
    monkeypatch.delattr(entries, "control_record")
    assert run(tmp_path, ["max"]).trials.query("pooler == @PROBE").auc.tolist() == pytest.approx(
        first.auc.tolist()
    )


def test_pixels_get_no_probe(tmp_path):
    patches = list(np.random.default_rng(0).uniform(0, 255, (12, 2, 27 * 27 * 3)))
    suite = bench.Suite.from_bags(patches, [0, 1] * 6).updated(QUICK | {"model.embedder": "nuclei"})
    assert set(run(tmp_path, suite=suite).trials.pooler) == {"mean", "(chance)", "(bag size)"}


@pytest.mark.parametrize("classes", [2, 3])
def test_chance_is_chance_when_some_test_sets_lack_a_class(tmp_path, classes):
    bags, labels, _ = make_bags(classes=classes - 1)
    labels[:3] = classes - 1
    suite = bench.Suite.from_bags(bags, labels).updated(QUICK | {"split.folds": 5})
    result = run(tmp_path, suite=suite)
    chance = result.leaderboard.set_index("pooler").loc["(chance)"]
    assert (chance.balanced_accuracy_mean, chance.balanced_accuracy_n) == (1 / classes, 3)
    assert "In 2 of 5 splits, the test set lacks" in (result.folder / "leaderboard.md").read_text()
