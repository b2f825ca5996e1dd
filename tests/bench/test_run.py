import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import bench
import milzoo
from milzoo import InputError
from tests import formats
from tests.cohorts import QUICK, make_bags, make_suite, run

pytestmark = pytest.mark.usefixtures("no_report")

TIMINGS = ["train_seconds", "tiles_per_second"]


def test_the_files_agree_with_each_other_and_with_scikit_learn(tmp_path):
    run(tmp_path, ["mean", "attention"], make_suite(patients=np.arange(48) % 24))
    board, runs = tmp_path / "leaderboards/bags", tmp_path / "runs/bags"
    leaderboard = pd.read_csv(board / "leaderboard.csv", index_col="pooler")
    trials = pd.read_csv(board / "trials.csv", index_col=["pooler", "repeat", "fold"])
    splits, predictions = pd.read_csv(runs / "splits.csv"), pd.read_csv(runs / "predictions.csv")
    assert list(splits) == ["repeat", "fold", "bag", "patient", "part"]
    assert list(predictions) == ["pooler", "repeat", "fold", "bag", "label", "p_0", "p_1"]
    assert splits.groupby(["fold", "patient"]).part.nunique().max() == 1
    for (pooler, repeat, fold), part in predictions.groupby(["pooler", "repeat", "fold"]):
        assert set(part.bag) == set(splits.query(f"fold == {fold} and part == 'test'").bag)
        assert trials.auc[pooler, repeat, fold] == pytest.approx(
            roc_auc_score(part.label, part.p_1)
        )
    for pooler in ("mean", "attention"):
        scores = trials.cross_entropy[pooler].to_numpy()
        row = leaderboard.loc[pooler, ["trials", "cross_entropy_mean", "cross_entropy_std"]]
        assert row.tolist() == pytest.approx([3, scores.mean(), scores.std(ddof=1)])
    assert leaderboard.parameters["attention"] == 8 * 128 + 2 * 128 + 1
    assert leaderboard.auc_mean["(chance)"] == 0.5


def test_scores_do_not_depend_on_workers_or_on_the_other_poolers(tmp_path):
    suite, poolers = make_suite(coords=True), ["sparseconvmil", "flow-mil", "transmil"]
    alone, one, two = (
        run(tmp_path / str(workers), chosen, suite, workers)
        for workers, chosen in enumerate([["flow-mil"], poolers, poolers[::-1]])
    )
    scores = [result.trials.drop(columns=TIMINGS) for result in (one, two)]
    pd.testing.assert_frame_equal(*scores, check_exact=True)
    pd.testing.assert_frame_equal(one.predictions, two.predictions, check_exact=True)
    shared = one.predictions.query("pooler == 'flow-mil'").reset_index(drop=True)
    pd.testing.assert_frame_equal(alone.predictions, shared, check_exact=True)


def test_a_rerun_does_only_what_is_missing(tmp_path, performed):
    first = run(tmp_path)
    written = {path: path.stat().st_mtime_ns for path in first.folder.iterdir()}
    run(tmp_path)
    assert {path: path.stat().st_mtime_ns for path in first.folder.iterdir()} == written
    next((tmp_path / "runs/bags/records").glob("*.json")).unlink()
    run(tmp_path, ["mean", "lse", "lse:sharpness=1"])
    assert sorted(label[:3] for label in performed) == ["lse"] * 3 + ["mea"] * 4
    performed.clear()
    run(tmp_path, settings={"split.repeats": 2})
    assert performed == ["mean"] * 3


def test_changed_data_is_another_leaderboard(tmp_path, performed):
    bags, labels, _ = make_bags()
    bags[5][0, 0] += 1
    first, second = (
        run(tmp_path),
        run(tmp_path, suite=bench.Suite.from_bags(bags, labels).updated(QUICK)),
    )
    assert second.folder.name == f"{first.folder.name}-{second.board.info.fingerprint[:8]}"
    assert len(performed) == 6


def test_another_protocol_moves_aside_unless_the_name_was_asked_for(tmp_path, caplog):
    caplog.set_level("INFO")
    before = (run(tmp_path).folder / "trials.csv").read_bytes()
    other = run(tmp_path, settings={"train.epochs": 1})
    assert other.folder.name in caplog.text
    with pytest.raises(InputError, match="another protocol"):
        run(tmp_path, settings={"train.epochs": 2}, name="bags")
    assert (tmp_path / "leaderboards/bags/trials.csv").read_bytes() == before


@pytest.mark.parametrize("parts", [None, ["train"] * 30 + ["test"] * 18], ids=["folds", "fixed"])
def test_a_newcomer_adds_to_a_board_whose_records_are_elsewhere(tmp_path, performed, parts):
    suite = make_suite(parts=parts).updated({"split.repeats": 2, "reference": "mean"})
    together = run(tmp_path / "all", ["mean", "max"], suite).leaderboard
    run(tmp_path / "new", ["mean"], suite)
    shutil.rmtree(tmp_path / "new/runs")
    performed.clear()
    added = run(tmp_path / "new", ["max"], suite).leaderboard
    assert set(performed) == {"max"}
    assert added.set_index("pooler").p.notna()["max"]
    pd.testing.assert_frame_equal(added.drop(columns=TIMINGS), together.drop(columns=TIMINGS))


def test_a_pooler_that_cannot_run_is_listed_with_its_reason(tmp_path):
    result = run(tmp_path, ["sparseconvmil", "mean:shuffle_coords=true"])
    rows = result.leaderboard.set_index("pooler")
    assert (
        rows.trials["sparseconvmil"]
        == rows.trials["mean:shuffle_coords=true"]
        == result.failed
        == 0
    )
    text = (result.folder / "leaderboard.md").read_text()
    assert "sparseconvmil is not applicable: it needs tile coordinates" in text
    assert "split by slide" in text


@pytest.mark.usefixtures("own_registry")
def test_failed_trials_are_counted_and_not_averaged(tmp_path):
    @milzoo.register_pooler("fragile")
    class Fragile(milzoo.Pooler):
        def start_epoch(self, epoch):
            if epoch == 2 and torch.initial_seed() % 2:
                raise MemoryError("no room | <b>")

        def pool(self, tiles):
            return tiles.mean(0)

    result = run(tmp_path, ["fragile", "mean"], settings={"split.repeats": 2})
    trials = result.trials.set_index(["pooler", "repeat", "fold"])
    ok = trials.status["fragile"] == "ok"
    row = result.leaderboard.set_index("pooler").loc["fragile"]
    assert 0 < result.failed == row.failed == 6 - row.trials == (~ok).sum() < 6
    assert row.cross_entropy_mean == pytest.approx(
        trials.cross_entropy["mean"][ok].mean(), abs=1e-5
    )
    assert r"MemoryError: no room \| \<b\>" in (result.folder / "leaderboard.md").read_text()


def test_one_trial_has_no_standard_deviation(tmp_path):
    result = run(tmp_path, ["mean", "max"], settings={"split.folds": 1})
    assert result.leaderboard[["auc_std", "p"]].isna().all(axis=None)


def test_a_tiny_cohort_is_told_what_it_cannot_show(tmp_path):
    bags, _, _ = make_bags(count=13)
    suite = bench.Suite.from_bags(bags, [0, 1] * 6 + [2]).updated(QUICK)
    result = run(tmp_path, ["mean", "max"], suite, settings={"split.folds": 13, "metric": "auc"})
    text = (result.folder / "leaderboard.md").read_text()
    assert "No test set allows AUC" in text
    assert "the test set lacks the class" in text
    assert re.search(r"A class is missing from \d+ training set", text)


def test_grades_are_ranked_by_kappa(tmp_path):
    result = run(tmp_path, suite=make_suite(classes=3, ordered=True))
    assert result.board.info.metric == "kappa"
    assert result.leaderboard.set_index("pooler").kappa_mean["(chance)"] == pytest.approx(0)


def test_the_bag_size_control_finds_a_size_effect_in_either_direction(tmp_path):
    bags, _, _ = make_bags()
    for name, labels in [("up", [len(b) > 6 for b in bags]), ("down", [len(b) < 7 for b in bags])]:
        result = run(tmp_path, suite=bench.Suite.from_bags(bags, labels).updated(QUICK), name=name)
        assert result.leaderboard.set_index("pooler").auc_mean["(bag size)"] == 1


def test_the_plan_counts_trials_and_disk_and_trains_nothing(tmp_path, performed):
    run(tmp_path)
    plan = bench.plan(
        make_suite(), ["mean", "attention"], out=tmp_path, executor=bench.LocalExecutor(0, "cpu")
    )
    assert (plan.done, plan.to_do) == ({"mean": 3, "attention": 0}, {"mean": 0, "attention": 3})
    assert len(performed) == 3

    def used():
        return sum(path.stat().st_size for path in (tmp_path / "runs/bags").rglob("*.*"))

    before = used()
    run(tmp_path, ["attention"])
    assert plan.disk == pytest.approx(used() - before, rel=0.3)


def test_every_format_gives_one_and_the_same_leaderboard(tmp_path):
    slides, boards = formats.make_slides(count=32), {}
    formats.write_labels(tmp_path / "labels.csv", slides)
    for name, write in formats.WRITERS.items():
        folder = tmp_path / name
        suite = bench.Suite.from_files(write(folder / "in", slides), tmp_path / "labels.csv")
        result = run(
            folder, ["attention", "sparseconvmil"], suite.updated(QUICK | {"train.epochs": 1})
        )
        boards[name] = result.leaderboard.set_index("pooler").filter(regex="_mean|_std")
    first = boards["clam"]
    assert first.auc_mean.notna().all()
    for name, board in boards.items():
        rows = first.index if name in formats.WITH_COORDS else first.index.drop("sparseconvmil")
        pd.testing.assert_frame_equal(board.loc[rows], first.loc[rows], check_exact=True)


def test_a_damaged_board_is_named_and_left_alone(tmp_path):
    trials = run(tmp_path).folder / "trials.csv"
    trials.write_text("<<<<<<< HEAD\n")
    with pytest.raises(InputError, match=r"Cannot read .*bags"):
        run(tmp_path)
    assert trials.read_text() == "<<<<<<< HEAD\n"


def test_real_clam_splits_are_used_as_published_without_their_leaks(tmp_path, real_data):
    folder = real_data("tcga-nsclc")
    suite = bench.Suite.load("tcga-nsclc-clam", folder).updated(
        {"train.epochs": 1, "train.tiles": 2, "train.batch_size": 256}
    )
    result = run(tmp_path, suite=suite)
    splits, published = result.splits, pd.read_csv(folder / "splits/splits_3.csv")
    assert set(splits.query("fold == 3 and part == 'test'").bag) == set(published.test) & set(
        splits.bag
    )
    assert splits.groupby(["fold", "patient"]).part.nunique().max() == 1
    assert json.loads((result.folder / "board.json").read_text())["design"]["text"].startswith(
        "10 given"
    )
