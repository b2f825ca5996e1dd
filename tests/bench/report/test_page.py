import logging
import os
import re
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import matplotlib
import pytest

import bench
from bench.leaderboard.board import Board
from bench.report.chart import pdf_mark
from bench.report.figures import save_figure
from bench.trials.records import Records
from milzoo.errors import InputError
from milzoo.tasks import Regression, Survival
from tests import cohorts
from tests.bench.report.boards import HOSTILE_CLASS, HOSTILE_POOLER, add_sweep, make_board, report

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A board with every kind of figure, a failed pooler and hostile names, and its page."""
    board = make_board(
        tmp_path_factory.mktemp("full"),
        ["mean", "max", HOSTILE_POOLER, "broken"],
        ["$a_$ 肿瘤\x07", HOSTILE_CLASS],
        tiles=16,
        failed=[("max", 1), *(("broken", fold) for fold in range(3))],
    )
    add_sweep(board, {"train.tiles": [0, 2, 16]})
    bench.rewrite(board.folder)
    return board, (board.folder / "report.html").read_text(encoding="utf-8")


def figures_in(page):
    return set(re.findall(r'<figure id="figure-(.*?)"', page))


def pdfs_of(board):
    return {file.stem: file.read_bytes() for file in (board.folder / "figures").iterdir()}


def test_each_figure_is_in_the_page_and_a_pdf_with_truetype_fonts(full):
    board, page = full
    names = [
        "scores",
        "differences",
        "cost",
        "roc",
        "confusion",
        "learning",
        "tile-scores",
        "sweep-mean-train.tiles",
    ]
    assert figures_in(page) == pdfs_of(board).keys() == set(names)
    for pdf in pdfs_of(board).values():
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf


def test_the_page_loads_nothing(full):
    links = re.findall(r'(?:href="|src="|url\()([^")]*)', full[1])
    assert all(re.match(r"#|data:image/png|[\w./-]+$", link) for link in links)
    assert not any("//" in link for link in links if not link.startswith("data:"))


def test_the_page_tells_of_failures_and_gives_the_command(full):
    page = unescape(full[1])
    assert "broken failed in 3 trials: MemoryError: <full>" in page
    assert re.sub("</?span>", "", page).count("max (failed)") == 1
    assert full[0].info.run_command in page
    assert 'class="notice"' not in page


def test_a_copy_without_records_gives_the_same_bytes_in_another_process_and_style(full, tmp_path):
    board, page = full
    shutil.copytree(board.folder.parent, tmp_path / "copy" / "leaderboards")
    copy = Board.read(tmp_path / "copy" / "leaderboards" / "toy")
    shutil.rmtree(copy.folder / "figures")
    (copy.folder / "report.html").unlink()
    (tmp_path / "matplotlibrc").write_text("font.size: 30\nsavefig.bbox: tight\n")
    done = subprocess.run(
        [sys.executable, "-m", "bench", "report", "--out", tmp_path / "copy"],
        env=os.environ | {"MATPLOTLIBRC": str(tmp_path), "SOURCE_DATE_EPOCH": "86400"},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert (copy.folder / "report.html").read_text(encoding="utf-8") == page
    assert pdfs_of(copy) == pdfs_of(board)


def test_a_real_run_of_one_trial_is_quiet_and_leaves_matplotlib_alone(tmp_path, caplog):
    import matplotlib.pyplot as plt

    suite = cohorts.make_suite(coords=True).updated({"split.folds": 1, "train.epochs": 1})
    before = dict(dict.items(matplotlib.rcParams))
    result = cohorts.run(tmp_path, ["attention"], suite)
    assert dict(dict.items(matplotlib.rcParams)) == before
    assert plt.get_fignums() == []
    assert [line for line in caplog.records if line.levelno >= logging.WARNING] == []
    page = (result.folder / "report.html").read_text(encoding="utf-8")
    assert figures_in(page) == {"scores", "roc", "confusion", "learning", "tile-scores"}
    assert "no command repeats this run" in page


def test_a_board_of_sweeps_alone_has_no_empty_sections(tmp_path):
    result = bench.sweep(
        cohorts.make_suite(),
        "mean",
        {"train.lr": ["1e-4..1e-1"], "model.width": [4, 8]},
        trials=4,
        settings={"train.epochs": 1},
        out=tmp_path,
        executor=bench.LocalExecutor(0, "cpu"),
    )
    page = (result.folder / "report.html").read_text(encoding="utf-8")
    assert re.findall(r'<section id="(\w+)"', page) == ["sweeps", "run"]
    assert figures_in(page) == {f"sweep-{result.swept[0]}"}


def test_a_board_on_which_all_failed_still_shows_what_tuning_chose(tmp_path):
    board = make_board(tmp_path, ["mean", "max"], folds=1, failed=[("max", 0)])
    board.trials = board.trials.assign(status="failed", error="NaN", chosen="train.lr=0.25")
    page = report(board)
    assert figures_in(page) == set()
    assert "train.lr=0.25" in page


@pytest.mark.parametrize(
    ("task", "figure"), [(Survival(), "kaplan-meier"), (Regression(), "predictions")]
)
def test_each_kind_of_task_has_its_own_figures(tmp_path, task, figure):
    page = report(make_board(tmp_path, task=task))
    assert figures_in(page) == {"scores", figure, "learning"}


def test_the_top_of_the_page_has_the_target_the_answer_and_the_cards_caveats(tmp_path, monkeypatch):
    (tmp_path / "toys.md").write_text(
        "# Toys\n## Caveats\n- `A` is <b>odd</b>: [more](b.md).\n## Quirks\n- Other.\n"
    )
    monkeypatch.setattr("bench.protocol.cards._FOLDERS", [tmp_path])
    board = make_board(tmp_path, task=Regression(target="age"))
    board.info.dataset = "toys"
    top = re.search("<header>.*</header>", report(board), re.DOTALL)[0]
    assert "Target: age (regression)" in top
    assert re.search('class="answer">mean ', top)
    assert "<li><code>A</code> is &lt;b&gt;odd&lt;/b&gt;: more.</li>" in top
    assert "Other." not in top


def names_in_roc(page, name="roc"):
    figure = re.search(f'id="figure-{name}".*?</figure>', page, re.DOTALL)[0]
    return set(re.findall(r">(\w+) [^<]*\(\d", figure))


def test_a_pooler_that_is_added_to_a_copy_is_drawn_with_the_others(tmp_path):
    cohorts.run(tmp_path, ["mean"])
    shutil.rmtree(tmp_path / "runs")
    page = (cohorts.run(tmp_path, ["max"]).folder / "report.html").read_text(encoding="utf-8")
    assert names_in_roc(page) == {"mean", "max"}
    assert 'class="notice"' not in page


def test_absent_records_are_named_and_the_rest_is_drawn(tmp_path):
    board = make_board(tmp_path, ["mean", "max"])
    records = Records(board.run_folder)
    for fold in range(3):
        records.file(f"k1-{fold}").unlink()
    records.file("k0-0").write_text("damaged")
    page = report(board)
    assert "neither figure data nor records for max." in page
    assert "mean (2 of 3 trials)" in page
    assert names_in_roc(page, "roc-partial") == {"mean"}


FIRST_RELEASE_ROC = """<figure id="figure-roc">
<h3>ROC curves</h3><figcaption>Old. <a href="figures/roc.pdf">PDF</a></figcaption>
<div class="scroll"><svg viewBox="0 0 9 9"><text>mean (0.9)</text></svg>
</div>
</figure>"""
FIRST_RELEASE_COUNTS = """<details><summary>mean</summary><div class="scroll"><table class="matrix">
<tr><th scope="row">no</th><td style="--s:0.95">57<td style="--s:0.05">3</tr>
</table></div></details>"""


def test_a_board_of_the_first_release_keeps_its_figures_until_it_can_draw_them(tmp_path):
    board = make_board(tmp_path, ["mean", "max"])
    records, names = Records(board.run_folder).folder, ["roc", "learning", "differences"]
    (board.folder / "figures").mkdir()
    before = {name: f"An old PDF, marked {pdf_mark(name)}".encode() for name in names}
    for name, content in before.items():
        (board.folder / "figures" / f"{name}.pdf").write_bytes(content)
    hidden = [record.rename(tmp_path / record.name) for record in records.glob("k0-*")]
    board.info.rows["mean"].outdated = True
    (board.folder / "report.html").write_text(FIRST_RELEASE_ROC + FIRST_RELEASE_COUNTS)
    page = report(board)
    assert report(board) == page
    assert pdfs_of(board).items() > before.items()
    assert page.count(FIRST_RELEASE_ROC) == page.count(FIRST_RELEASE_COUNTS) == 1
    assert "They show: mean." in page
    assert 'href="figures/learning.pdf"' in page
    assert names_in_roc(page, "roc-partial") == {"max"}
    for record in hidden:
        record.rename(records / record.name)
    assert names_in_roc(report(board)) == {"mean", "max"}
    assert pdfs_of(board).keys() == {"scores", "cost", "roc", "confusion", "learning"}
    assert pdfs_of(board)["roc"].startswith(b"%PDF")


def test_stale_figures_go_and_the_users_files_stay(tmp_path):
    board = make_board(tmp_path, ["mean", "(chance)"], folds=1, failed=[("mean", 0)])
    name = add_sweep(board, {"train.tiles": [0, 2]})
    report(board)
    folder = board.folder / "figures"
    shutil.copy(folder / f"sweep-{name}.pdf", folder / "for-the-paper.pdf")
    (folder / "cost.pdf").write_text("my own")
    board.info.sweeps.clear()
    report(board)
    assert pdfs_of(board).keys() == {"for-the-paper", "cost"}


def test_a_large_board_stays_small(tmp_path):
    poolers, classes = [f"pooler-{n}" for n in range(14)], [f"class {n}" for n in range(29)]
    board = make_board(tmp_path, poolers, classes, tiles=6400)
    page = report(board)
    assert page.count('<table class="matrix">') == 14
    assert len(page.encode()) + sum(map(len, pdfs_of(board).values())) < 1_500_000


def test_one_figure_is_saved_by_name(full, tmp_path):
    folder = full[0].folder
    save_figure(folder, "differences", tmp_path / "gaps.png")
    assert (tmp_path / "gaps.png").read_bytes().startswith(b"\x89PNG")
    save_figure(folder, "differences", tmp_path / "gaps.svg")
    assert "AUC minus that of mean" in (tmp_path / "gaps.svg").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="Did you mean 'roc'"):
        save_figure(folder, "rocs", tmp_path / "roc.png")
    with pytest.raises(InputError, match=r"use \.png"):
        save_figure(folder, "roc", tmp_path / "roc.gif")
