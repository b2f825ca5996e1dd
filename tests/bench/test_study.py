"""Several targets, several encoders, and rows with settings of their own."""

import shlex
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import bench
from bench.cli import main
from bench.leaderboard.naming import check_name
from bench.protocol.splits import thinned
from bench.study import boards_of
from milzoo import InputError
from tests.cohorts import QUICK, make_suite, make_trial, run

pytestmark = pytest.mark.usefixtures("no_report")

LOCAL = "--workers 0 --device cpu --set train.epochs=1 split.repeats=1 split.folds=2 model.width=8"
GENES = [f"gene{number}" for number in range(10)]


@pytest.fixture
def sheet(tmp_path, monkeypatch):
    """Each gene is unknown for two other slides."""
    monkeypatch.chdir(tmp_path)
    random, table = (
        np.random.default_rng(0),
        pd.DataFrame({"slide_id": [f"s{n}" for n in range(30)]}),
    )
    for folder, width in [("uni", 6), ("conch", 4)]:
        (tmp_path / folder).mkdir()
        for slide in table.slide_id:
            np.save(tmp_path / folder / f"{slide}.npy", random.normal(size=(3, width)))
    for number, gene in enumerate(GENES):
        table[gene] = random.permutation(["WT", "MUT"] * 15)
        table.loc[[2 * number, 2 * number + 1], gene] = ""
    table.to_csv("sheet.csv", index=False)
    return table


def command(words):
    return main(shlex.split(f"run --labels sheet.csv {words} {LOCAL}"))


def test_ten_targets_read_the_files_as_often_as_one_and_share_a_queue(sheet, tmp_path, monkeypatch):
    reads, queues, load, perform = Counter(), [], np.load, bench.LocalExecutor.perform
    monkeypatch.setattr(np, "load", lambda path, **k: reads.update([str(path)]) or load(path, **k))
    monkeypatch.setattr(
        bench.LocalExecutor, "perform", lambda *a: queues.append(len(a[1])) or perform(*a)
    )
    assert command("--features uni --label-column gene0 --drop --poolers mean --out one") == 0
    alone = max(reads.values())
    reads.clear()
    assert command(f"--features uni --label-column {' '.join(GENES)} --poolers mean") == 0
    assert max(reads.values()) == alone
    assert queues == [2, 20]
    assert list(pd.read_csv("leaderboards/sheet/summary.csv")) == ["pooler", *GENES, "mean_rank"]
    tested = set(pd.read_csv("runs/sheet-gene3/predictions.csv").bag)
    assert set(sheet.slide_id) - tested == {"s6", "s7"}
    pd.testing.assert_frame_equal(
        pd.read_csv("runs/sheet-gene0/predictions.csv"),
        pd.read_csv("one/runs/sheet/predictions.csv"),
    )


@pytest.mark.parametrize("name", ["", "--name genes"])
def test_the_command_of_a_studys_board_gives_that_board(sheet, tmp_path, performed, name):
    assert (
        command(f"--features uni --label-column gene0 --label-column gene1 --poolers mean {name}")
        == 0
    )
    boards = sorted(tmp_path.glob("leaderboards/*/board.json"))
    info = bench.rewrite(boards[1].parent).board.info
    assert main([*shlex.split(info.run_command)[3:], "--workers", "0", "--device", "cpu"]) == 0
    assert sorted(tmp_path.glob("leaderboards/*/board.json")) == boards
    assert len(performed) == 4


def test_a_second_target_is_named_in_its_folder(sheet, tmp_path):
    for gene in ("gene0", "gene1", "gene1"):
        assert command(f"--features uni --label-column {gene} --drop --poolers mean") == 0
    boards = {file.parent.name: file.read_text() for file in tmp_path.glob("*/*/leaderboard.md")}
    assert set(boards) == {"sheet", "sheet-gene1"}
    assert "gene0" in boards["sheet"]


def test_two_events_with_one_time_are_two_targets(sheet, tmp_path):
    sheet.assign(days=range(1, 31), died=[0, 1, 1] * 10, relapsed=[0, 1] * 15).to_csv(
        "sheet.csv", index=False
    )
    words = "--features uni --poolers mean --time-column days"
    assert command(f"{words} days --event-column died relapsed") == 0
    summary = pd.read_csv("leaderboards/sheet/summary.csv")
    assert list(summary) == ["pooler", "days, died", "days, relapsed", "mean_rank"]
    assert pd.read_csv("runs/sheet-days-relapsed/predictions.csv").event.sum() == 15

    for event in ("died", "relapsed"):  # The second is no correction of the first.
        assert command(f"{words} --event-column {event} --out apart") == 0
    assert len(bench.predict("sheet", "mean", "uni", out="apart").slides) == 30
    assert (tmp_path / "apart/leaderboards/sheet-days-relapsed").exists()


def test_suites_of_one_name_keep_a_board_each(sheet, tmp_path):
    suites = [
        bench.Suite.from_files("uni", rows, label_column=["gene0", "gene1"])
        for rows in (sheet, sheet[:26])
    ]
    suites += [bench.Suite.from_files("uni", sheet, label_column="gene2", drop=True)]
    suites += [make_suite(count) for count in (24, 30)]
    study = bench.run_study(
        suites, ["mean"], settings=QUICK, executor=bench.LocalExecutor(0, "cpu")
    )
    bags = {task: result.board.info.cohort.bags for task, result in study.results.items()}
    assert bags == {
        **{"table-gene0": 28, "table-gene1": 28, "table-gene0-2": 24, "table-gene1-2": 24},
        **{"table-gene2": 28, "bags": 24, "bags-2": 30},
    }
    assert [result.folder.name for result in study.results.values()] == list(bags)


def test_any_sheet_and_columns_give_names_that_a_command_takes(sheet):
    columns = ["分型", "分期", "ER (a)", "er [a]"]
    suite = bench.Suite.from_files("uni", "clinical (1).csv", label_column=columns)
    names = [each.name for each, _ in boards_of([suite], None).values()]
    assert names == [f"clinical-1-{end}" for end in ("分型", "分期", "ER-a", "er-a-2")]
    for name in names:
        check_name(name)


@pytest.mark.parametrize("verb", ["run", "run --dry-run", "sweep --pooler mean --param train.lr"])
def test_an_error_names_its_target_and_its_encoder(sheet, tmp_path, capsys, verb):
    sheet.assign(rare=["MUT"] + ["WT"] * 29).to_csv("sheet.csv", index=False)
    words = f"{verb} --labels sheet.csv --label-column rare gene0 {LOCAL} --features uni=uni"
    assert main(words.split()) == 2
    assert "Error: rare: The training set" in capsys.readouterr().err
    (tmp_path / "conch/s9.npy").unlink()
    assert main(f"{words} conch=conch".split()) == 2
    assert "With the features of conch: 1 slide with no feature file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('suites = ["fox"]\n[train]\nlr = 0.1', "takes no 'train'"),
        ('suites = "fox"', "must be a list"),
        ("suites = [1]", "must be a list"),
    ],
)
def test_a_group_is_a_list_of_suites_and_no_more(tmp_path, text, message):
    (tmp_path / "paper.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        bench.run_study(tmp_path / "paper.toml")


@pytest.mark.usefixtures("own_registry")
def test_a_summary_does_not_rank_two_versions_of_a_plugin_as_one(sheet, tmp_path):
    def mean_ranks(body, targets):
        code = f"import milzoo\n@milzoo.register_pooler('ours')\ndef ours(tiles): return {body}"
        (tmp_path / "edited.py").write_text(code)
        words = f"--features uni --plugin edited.py --poolers ours mean --label-column {targets}"
        assert command(words) == 0
        return pd.read_csv("leaderboards/sheet/summary.csv", index_col="pooler").mean_rank

    assert mean_ranks("tiles.sum(0)", "gene0 gene1").notna().all()
    ranks = mean_ranks("tiles.amin(0)", "gene0 --skip-unlabelled --name sheet-gene0")
    assert list(ranks.index[ranks.isna()]) == ["ours"]
    assert "Edited between tasks" in (tmp_path / "leaderboards/sheet/summary.md").read_text()
    assert mean_ranks("tiles.amin(0)", "gene0 gene1").notna().all()


def test_an_encoders_name_is_never_given_to_another(sheet):
    words = "--label-column gene0 --drop --poolers mean"
    assert command(f"--features uni=uni {words}") == 0
    with pytest.raises(InputError, match="from the encoder virchow"):
        bench.predict("sheet", "mean", "virchow=uni")
    assert len(bench.predict("sheet", "mean", {"uni": "uni"}).slides) == 30

    assert command(f"--features uni=uni conch=conch --encoder uni {words} --name both") == 0
    encoders = bench.rewrite("leaderboards/both").board.info.cohort.encoders
    assert [features.encoder for features in encoders.values()] == ["uni", "conch"]


def test_encoders_share_slides_and_splits_and_score_as_alone(sheet, tmp_path):
    def run_on(features, **more):
        suite = bench.Suite.from_files(features, sheet, label_column="gene0", drop=True)
        return run(tmp_path, ["mean"], suite.updated(QUICK), **more)

    (tmp_path / "conch/s9.npy").unlink()
    both = run_on({"uni": "uni", "conch_v1.5": "conch"})
    assert "s9" not in set(both.splits.bag)
    assert "s9" in set(pd.read_csv(tmp_path / "runs/table/left-out.csv").slide)
    alone = run_on("conch", name="alone")
    own = both.predictions.query("features == 'conch_v1.5'").drop(columns="features")
    pd.testing.assert_frame_equal(own.reset_index(drop=True), alone.predictions)
    for table in (both.leaderboard, both.trials, pd.read_csv(both.folder / "trials.csv")):
        assert set(table.query("pooler == 'mean'").features) == {"uni", "conch_v1.5"}

    with pytest.raises(InputError, match="--features uni=DIR"):
        bench.predict(both.folder, "mean", "conch")
    predicted = bench.predict(both.folder, "mean", "conch_v1.5=conch").slides
    assert predicted.equals(bench.predict(alone.folder, "mean", "conch").slides)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--features uni conch --label-column gene0", "a name of its own"),
        ("--features a=uni a=conch --label-column gene0", "a name of its own"),
        (
            "--features uni --time-column gene0 gene1 --event-column gene2 gene3 gene4",
            "for each time",
        ),
        ("--features uni --time-column gene0 gene1 --event-column gene2", "for each time"),
        (
            "--features a=uni b=uni --label-column gene0 --test-features uni --test-labels new.csv",
            "--test-features a=DIR b=DIR",
        ),
        ("--features uni --label-column gene0 --poolers mean:lr=3", "Did you mean 'train.lr'"),
        ("--features uni --label-column gene0 --poolers mean:split.folds=3", "judged alike"),
        (
            "--features uni --label-column gene0 --poolers mean:train.rl=3",
            "Did you mean 'train.lr'",
        ),
    ],
)
def test_a_study_that_is_unclear_is_refused(sheet, capsys, words, message):
    assert command(words) == 2
    assert message in capsys.readouterr().err


def test_a_flag_with_two_values_is_refused(sheet, capsys):
    with pytest.raises(SystemExit):
        command("--features uni --labels other.csv")
    assert "--labels is given twice" in capsys.readouterr().err


def test_the_cohort_is_described_before_any_training(sheet, caplog):
    caplog.set_level("INFO")
    assert command("--features uni --label-column gene0 --drop --dry-run") == 0
    counts = sheet.gene0.value_counts()
    for words in ("gene0", f"WT ({counts.WT})", "split by slide", "28 bags", "left-out.csv"):
        assert words in caplog.text


def test_a_row_with_its_own_settings_equals_a_board_with_them(tmp_path):
    label = "attention:hidden=4,model.width=5,train.lr=0.1"
    rows = run(tmp_path, ["attention:train.lr=0.1,hidden=4,model.width=5", "attention:hidden=4"])
    settings = {"train.lr": 0.1, "model.width": 5}
    whole = run(tmp_path / "other", ["attention:hidden=4"], settings=settings)
    own, shared = (
        result.leaderboard.set_index("pooler").cross_entropy_mean for result in (rows, whole)
    )
    assert own[label] == shared["attention:hidden=4"] != own["attention:hidden=4"]


def test_a_learning_curve_has_nested_sets_of_whole_patients(tmp_path):
    suite = make_suite(count=160, patients=np.arange(160) % 80)
    trial, before = make_trial(tmp_path, "mean", suite), set()
    cohort, whole = trial.cohort, trial.split
    for fraction in (0.01, 0.25, 0.5, 1):
        split = make_trial(tmp_path, f"mean:train.fraction={fraction}", suite).split
        assert set(split.train) > before
        before = set(split.train)
        assert len(before) == pytest.approx(fraction * len(whole.train), abs=4)
        assert set(Counter(cohort.patients[bag] for bag in before).values()) == {2}
        assert set(cohort.labels[split.train]) == {0, 1}
        assert (split.val.tolist(), split.test.tolist()) == (
            whole.val.tolist(),
            whole.test.tolist(),
        )
    assert thinned(whole, cohort, 1).digest == split.digest
