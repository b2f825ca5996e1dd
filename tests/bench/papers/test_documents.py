import shlex
import shutil

import pandas as pd
import pytest

from bench.cli import main
from bench.leaderboard.board import Board
from bench.papers import layouts
from bench.papers.layouts import Column, Line, PaperTable
from tests.paper_sets import musk_bags, write_uci

CUT = ["--set", "split.repeats=2", "split.folds=2", "split.val=0.3", "train.epochs=1"]
HERE = ["--workers", "0", "--device", "cpu"]
ACCURACY = [Column("MUSK1", "musk1", "accuracy")]
LINES = [Line("MI-Net", "max", "yes"), Line("Attention", "attention", "yes")]
VALUES = [Line(value, value, "yes") for value in ("0.5", "2")]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, no_report):
    """A folder with a made-up MUSK1 of the published size, and two small tables on it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MILZOO_DATA", raising=False)
    write_uci(tmp_path / "data" / "musk1" / "clean1.data", musk_bags(92))
    rows = PaperTable("Rows", "classic", LINES, ACCURACY, [])
    sweep = PaperTable("Sweep", None, VALUES, ACCURACY, [], sweep=("lse", "sharpness"))
    monkeypatch.setitem(layouts.DOCUMENTS, "rows", [rows])
    monkeypatch.setitem(layouts.DOCUMENTS, "sweep", [sweep])
    return tmp_path


def tables(*words):
    return main(["tables", *words, *HERE])


def run(*words):
    assert main(["run", "--suite", "musk1", *words, *HERE]) == 0


def written(project, name):
    return (project / "leaderboards" / "tables" / name).read_text()


def test_without_data_every_table_says_not_run_and_gives_the_command(project, capsys):
    shutil.rmtree(project / "data")
    assert tables() == 0
    assert capsys.readouterr().out.count("tcga32-e2e: not run") == 1
    table_2 = written(project, "sparseconvmil-table-2.md")
    assert "| Proposed-c32,c32 | partly | 156,736 + 1,056 / 157k | not run / 0.523 |" in table_2
    assert "| Instance+max | partly | 16,416 + 0 / 16k |" in table_2
    assert "frozen" not in table_2
    assert r"Proposed & yes & not run / 0.944 $\pm$ 0.019" in written(
        project, "sparseconvmil-table-1.tex"
    )
    assert "| 0.2 | partly | not run / 0.9277 | not run / 0.9437 |" in written(
        project, "flow-mil-h.md"
    )
    for name in layouts.DOCUMENTS:
        assert all("python -m bench" in written(project, name + kind) for kind in (".md", ".tex"))


def test_missing_trials_are_counted_and_only_they_are_run(project, capsys, performed):
    run("--poolers", "attention:hidden=128", *CUT)
    performed.clear()
    assert tables("rows", "--dry-run", *CUT) == 0
    assert "4 trials to run" in capsys.readouterr().out
    assert not (project / "leaderboards" / "tables").exists()
    assert tables("rows", "--no-run", *CUT) == 0
    assert "| MI-Net | no | not run / 0.887 ± 0.041 |" in written(project, "rows.md")
    assert not performed

    assert tables("rows", *CUT) == 0
    assert performed == ["max"] * 4
    trials = pd.read_csv(project / "leaderboards" / "musk1" / "trials.csv")
    repeats = trials[trials.pooler == "max"].accuracy.to_numpy().reshape(2, 2).mean(1)
    text = written(project, "rows.md")
    assert f"| no | {repeats.mean():.3f} ± {repeats.std(ddof=1):.3f} / 0.887 ± 0.041 |" in text
    assert "train.epochs=1" in text
    assert "not run" not in text


@pytest.mark.parametrize("name", ["rows", "sweep"])
def test_the_printed_command_fills_the_table_and_needs_no_records_after(project, performed, name):
    tables(name, "--no-run", *CUT)
    (command,) = (line for line in written(project, f"{name}.md").split("\n") if "bench" in line)
    assert main([*shlex.split(command)[3:], *HERE]) == 0
    shutil.rmtree(project / "runs")
    performed.clear()
    assert tables(name, *CUT) == 0
    assert not performed
    assert "not run" not in written(project, f"{name}.md")


def test_a_sweep_gains_its_missing_values_and_keeps_its_others(project, capsys):
    words = ["--suite", "musk1", "--pooler", "lse", "--param", "sharpness=2.0,7"]
    assert main(["sweep", *words, *CUT, *HERE]) == 0
    assert tables("sweep", *CUT) == 0
    assert "4 trials to run" in capsys.readouterr().out
    swept = pd.read_csv(project / "leaderboards" / "musk1" / "sweeps" / "lse-sharpness.csv")
    assert swept.sharpness.tolist() == [0.5, 2, 7]
    assert f"| 2 | no | {swept.accuracy_mean[1]:.3f} ±" in written(project, "sweep.md")


def test_only_a_board_of_the_suites_protocol_and_cohort_is_comparable(project):
    run("--poolers", "max", "attention:shuffle_coords=true", *CUT)
    tables("rows", "--no-run")
    assert "| MI-Net | yes | not run /" in written(project, "rows.md")

    board = Board.read(project / "leaderboards" / "musk1")
    board.info.settings |= {"split.repeats": 5, "split.folds": 10, "split.val": 0.1}
    board.info.settings |= {"train.epochs": 60}
    board.trials.loc[board.trials.index[board.trials.pooler == "max"][0], "status"] = "failed"
    board.write()
    tables("rows", "--no-run")
    text = written(project, "rows.md")
    assert "| MI-Net | yes | 0." in text
    assert "(1 failed)" in text
    assert "| Attention | yes | not run /" in text

    board.info.cohort.bags = 40
    board.write()
    tables("rows", "--no-run")
    assert "| MI-Net | no | 0." in written(project, "rows.md")
    assert "40 bags where the paper has 92" in written(project, "rows.md")


def test_an_optional_table_shows_what_there_is_and_runs_nothing(project, monkeypatch, performed):
    lines = [*LINES, Line("Spatial", "sparseconvmil", "no")]
    optional = PaperTable("Optional", "classic", lines, ACCURACY, [], optional=True)
    monkeypatch.setitem(layouts.DOCUMENTS, "rows", [optional])
    run("--poolers", "max", "sparseconvmil", *CUT)
    assert tables("rows", *CUT) == 0
    text = written(project, "rows.md")
    assert set(performed) == {"max"}
    assert "| MI-Net | no | 0." in text
    assert "| Spatial | no | not applicable /" in text
    assert "Attention" not in text


def test_damaged_data_is_named_and_the_table_is_still_written(project, capsys):
    (project / "data" / "musk1" / "clean1.data").write_text("1,2,3\n")
    assert tables("rows") == 2
    assert "clean1.data" in capsys.readouterr().out
    assert "not run" in written(project, "rows.md")


@pytest.mark.parametrize(
    ("words", "hint"), [(["clasic"], "'classic'"), (["--set", "train.epoch=1"], "'train.epochs'")]
)
def test_a_slip_is_refused_with_the_nearest_name(project, capsys, words, hint):
    assert tables(*words) == 2
    assert hint in capsys.readouterr().err
    assert not (project / "leaderboards").exists()
