"""What real runs write and print: LaTeX, choices, commands, studies and sweeps."""

import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
import milzoo
from bench.cli import main
from bench.leaderboard import citations, documents, ranks
from bench.leaderboard.board import Board
from bench.leaderboard.summary import summarise
from milzoo.tasks import Regression, Survival
from tests.bench.leaderboard.boards import NOISE, board_of
from tests.cohorts import QUICK, make_bags, make_suite, run

pytestmark = pytest.mark.usefixtures("no_report")

HERE = ["--workers", "0", "--device", "cpu"]
SMALL = ["--set", *(f"{key}={value}" for key, value in QUICK.items())]
TIMINGS = ["train_seconds", "tiles_per_second"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Two encoders' features, of which `noise` knows nothing, and a table of two targets."""
    monkeypatch.chdir(tmp_path)
    bags, labels, _ = make_bags()
    noise = np.random.default_rng(0)
    for folder in ("good", "noise"):
        Path(folder).mkdir()
        for n, bag in enumerate(bags):
            tiles = bag if folder == "good" else noise.normal(size=bag.shape).astype(np.float32)
            np.save(f"{folder}/s{n}.npy", tiles)
    ids = {"slide_id": [f"s{n}" for n in range(48)], "case_id": [f"c{n}" for n in range(48)]}
    pd.DataFrame(ids | {"A": labels, "B": np.arange(48) // 24}).to_csv("sheet.csv", index=False)


def run_command(features, targets, *poolers):
    data = ["--features", *features.split(), "--labels", "sheet.csv"]
    words = [*data, "--label-column", *targets.split(), *SMALL, *HERE, "--poolers", *poolers]
    assert main(["run", *words]) == 0


def leaderboard(folder):
    return pd.read_csv(Path(folder) / "leaderboard.csv").drop(columns=TIMINGS)


@pytest.mark.parametrize(
    ("features", "reference"), [("good", "max"), ("a=good b=noise", "max on b")]
)
def test_the_command_on_a_page_gives_that_board_again(files, features, reference):
    run_command(features, "A", "mean", "max", "lse:sharpness=2", "sparseconvmil")
    assert main(["report", "sheet", "--metric", "cross_entropy", "--reference", reference]) == 0
    page = Path("leaderboards/sheet/leaderboard.md").read_text()
    (command,) = re.findall(r"^python -m bench (.*)$", page, re.M)
    assert main([*shlex.split(command), "--out", "elsewhere", *HERE]) == 0
    first, again = leaderboard("leaderboards/sheet"), leaderboard("elsewhere/leaderboards/sheet")
    pd.testing.assert_frame_equal(first, again)
    assert first.reference[0] == reference
    assert first.cross_entropy_mean[first.kind == "pooler"].is_monotonic_increasing
    assert Path("leaderboards/sheet/encoders.csv").exists() == ("=" in features)


def test_choices_need_no_training_and_last_until_a_run_says_otherwise(tmp_path, performed):
    folder = run(tmp_path, ["attention", "mean"]).folder
    performed.clear()
    bench.rewrite(folder, metric="f1", reference="mean", columns=["auc"])
    assert not performed
    for given, metric in [("", "f1"), ("f1", "f1"), ("", "f1"), ("auc", "auc"), ("", "auc")]:
        settings = {"metric": given} if given else {}
        info = run(tmp_path, ["max"], settings=settings).board.info
        assert (info.metric, info.reference) == (metric, "mean")
        header = "F1 & AUC" if metric == "f1" else "AUC"
        assert rf"Method & {header} \\" in (folder / "leaderboard.tex").read_text()
    info = run(tmp_path, ["max"], settings={"reference": "attention"}).board.info
    assert info.reference == "attention"


@pytest.mark.parametrize(
    "choice", [{"metric": "mae"}, {"reference": "maen"}, {"metric": "f1", "columns": ["x"]}]
)
def test_a_wrong_choice_changes_nothing(tmp_path, choice):
    board = board_of(tmp_path / "leaderboards/x", {"mean": 0.8})
    board.write()
    with pytest.raises(milzoo.InputError, match=r"Unknown .* on x"):
        bench.rewrite(board.folder, **choice)
    assert Board.read(board.folder).info == board.info


def test_a_studys_summary_follows_its_boards(files, capsys):
    run_command("good", "A B", "mean")
    printed, summary = capsys.readouterr().out, Path("leaderboards/sheet/summary.csv")
    assert "Mean rank" in printed
    assert "share patients: A and B" in printed
    run_command("good", "A B", "max")
    (command,) = re.findall(
        r"^python -m bench (.*) --poolers",
        Path("leaderboards/sheet-B/leaderboard.md").read_text(),
        re.M,
    )
    assert main([*shlex.split(command), *HERE, "--poolers", "lse"]) == 0
    table = pd.read_csv(summary, index_col="pooler")
    alone = leaderboard("leaderboards/sheet-B").set_index("pooler")
    assert table.B["lse"] == pytest.approx(alone.auc_mean["lse"])
    assert table.mean_rank.isna().to_dict() == {row: row == "lse" for row in table.index}
    before = summary.read_bytes()
    summary.unlink()
    shutil.rmtree("runs")
    assert main(["report", "sheet"]) == 0
    assert summary.read_bytes() == before
    assert "share patients" in summary.with_suffix(".md").read_text()


@pytest.mark.parametrize("task", [Survival(), Regression()], ids=lambda task: task.kind)
def test_every_metric_of_a_task_is_tested_on_a_fixed_test_set(tmp_path, task):
    bags, labels, _ = make_bags(90)
    values = 1 + 5 * labels + np.random.default_rng(0).random(90)
    outcome = (
        np.column_stack([values, np.arange(90) % 5 > 0]) if task.kind == "survival" else values
    )
    suite = bench.Suite.from_bags(bags, labels, parts=["train"] * 50 + ["test"] * 40)
    made = suite.in_memory
    suite = replace(suite, in_memory=lambda cache: replace(made(cache), task=task, labels=outcome))
    folder = run(tmp_path, ["mean", "max"], suite.updated(QUICK | {"split.repeats": 2})).folder
    for metric in task.metrics:
        table = bench.rewrite(folder, metric=metric).leaderboard.set_index("pooler")
        means = table[f"{metric}_mean"]
        assert ((table.score_low <= means + 1e-9) & (means <= table.score_high + 1e-9)).all()
        assert table.score_low["(linear probe)"] < table.score_high["(linear probe)"]
        gap = means["max"] - means["(linear probe)"]
        assert table.probe_difference["max"] == pytest.approx(gap)
        assert table.tied_with_best.iloc[0]


@pytest.mark.usefixtures("own_registry")
@pytest.mark.parametrize("parts", [None, ["train"] * 60 + ["test"] * 60], ids=["folds", "fixed"])
def test_a_sweep_says_whether_its_values_differ(tmp_path, parts):
    @milzoo.register_pooler("scaled")
    def scaled(tiles, scale: float = 1.0, idle: int = 0):
        return scale * tiles.amax(0)

    def said(parameter, values):
        suite = make_suite(120, parts=parts).updated({"split.repeats": 3, "train.epochs": 4})
        executor = bench.LocalExecutor(0, "cpu")
        result = bench.sweep(suite, "scaled", {parameter: values}, out=tmp_path, executor=executor)
        page = (result.folder / "leaderboard.md").read_text()
        return result.board, page.split(f"### scaled: {parameter}")[1].split("##")[0]

    assert "Every value gave the very same scores" in said("idle", [0, 1])[1]
    assert "cannot be told apart" in said("scale", [1, 1.01])[1]
    board, text = said("scale", [0, 1])
    assert "scale=1 is shown to beat scale=0" in text
    assert re.findall(r"(\d) \(default\)", text) == ["1"]
    board.info.sweeps["scaled-scale"].outdated = True
    text = documents.as_markdown(board, summarise(board)).split("### scaled: scale")[1]
    assert "Earlier code made this sweep" in text
    assert "**" not in text.split("##")[0]


def test_a_sweep_of_the_first_release_gets_its_default_and_no_claim(tmp_path):
    stored = Path(__file__).parents[2] / "stored/format-1/leaderboards"
    folder = shutil.copytree(stored, tmp_path / "leaderboards") / "study"
    page = (bench.rewrite(folder).folder / "leaderboard.md").read_text()
    assert "No test was made of that" in page
    assert re.findall(r"(\d) \(default\)", page) == ["1"]


def test_rows_get_their_published_names():
    rows = ["attention:hidden=64 on uni", "clam", "clam:branches=multi", "mine:k=3", "(chance)"]
    names = ["ABMIL (hidden=64) on uni", "CLAM-SB", "CLAM-MB", "mine (k=3)", "(chance)"]
    assert list(map(citations.display_name, rows)) == names
    assert citations.bibliography(["attention", "gated-attention", "mine"]).count("@") == 1


@pytest.mark.skipif(not shutil.which("bibtex"), reason="pdflatex and bibtex are not installed")
def test_the_latex_compiles_with_every_citation_and_label(tmp_path):
    poolers = [*milzoo.list_poolers(), "my_own:x=[1,2],y=50%&#", "(linear probe)"]
    rows = [f"{pooler} on {encoder}" for pooler in poolers for encoder in ("uni_v2", "b")]
    scores = {row: n / 100 - 0.1 + NOISE[n % 30] for n, row in enumerate(rows)}
    task = Regression(target="Größe_{%} ^ $5 \\input")
    board = board_of(tmp_path / "my_board", scores, "r2", task)
    ranks.write_summary(tmp_path, {task.target: board, "other": board})
    tables = documents.as_latex(board, summarise(board))
    (tmp_path / "board.tex").write_text(tables)
    (tmp_path / "references.bib").write_text(documents.as_bibtex(board))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,adjustbox}\begin{document}"
        r"See \ref{tab:my-board}. \input{board} \input{summary}"
        r"\bibliographystyle{plain}\bibliography{references}\end{document}"
    )
    latex = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    for command in (latex, ["bibtex", "paper"], latex, latex):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout
    assert not re.search("undefined|multiply|Missing character", done.stdout)
    assert r"ABMIL on uni\_v2~\cite{ilse2018attentionbased}" in tables
    cited = set(re.findall(r"\\cite\{(\w+)\}", tables))
    assert (tmp_path / "paper.bbl").read_text().count(r"\bibitem") == len(cited) > 10
