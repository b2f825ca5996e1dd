import json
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
from bench.report.figures import save_figure
from bench.trials.records import Records
from milzoo.errors import InputError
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
    add_sweep(board, {"tiles": [0, 2, 16]})
    return board, report(board)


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
        "sweep-mean-tiles",
    ]
    assert figures_in(page) == pdfs_of(board).keys() == set(names)
    for pdf in pdfs_of(board).values():
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf


def test_the_page_loads_nothing(full):
    links = re.findall(r'(?:href="|src="|url\()([^")]*)', full[1])
    assert {re.match(r"#|data:image/png|figures/|", link)[0] for link in links} == {
        "#",
        "data:image/png",
        "figures/",
    }


def test_the_page_tells_of_failures_and_gives_the_command(full):
    page = unescape(full[1])
    assert "broken failed in 3 trials: MemoryError: <full>" in page
    assert page.count("max (failed)") == 1
    assert full[0].info.run_command in page
    assert 'class="notice"' not in page


def test_another_process_with_another_style_writes_the_same_bytes(full, tmp_path):
    board, page = full
    shutil.copytree(board.folder.parent.parent, tmp_path / "copy")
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
    assert re.findall(r'<h2 id="(\w+)"', page) == ["sweeps", "run"]
    assert figures_in(page) == {f"sweep-{result.swept[0]}"}


def test_a_board_on_which_all_failed_still_shows_what_tuning_chose(tmp_path):
    board = make_board(tmp_path, ["mean", "max"], folds=1, failed=[("max", 0)])
    board.trials = board.trials.assign(status="failed", error="NaN", chosen="train.lr=0.25")
    page = report(board)
    assert figures_in(page) == set()
    assert "train.lr=0.25" in page


def test_absent_records_are_named_and_the_rest_is_drawn(tmp_path):
    board = make_board(tmp_path, ["mean", "max"])
    records = Records(board.run_folder)
    for fold in range(3):
        records.file(f"k1-{fold}").unlink()
    records.file("k0-0").write_text("damaged")
    page = report(board)
    assert "this page: max, mean (1 of 3 trials)." in page
    roc = re.search(r'id="figure-roc".*?</figure>', page, re.DOTALL)[0]
    assert re.findall(r">(\w+) \(\d", roc) == ["mean"]


def test_stale_figures_go_and_the_users_files_stay(tmp_path):
    board = make_board(tmp_path)
    report(board)
    folder = board.folder / "figures"
    shutil.copy(folder / "roc.pdf", folder / "roc-for-the-paper.pdf")
    (folder / "cost.pdf").write_text("my own")
    shutil.rmtree(board.run_folder)
    report(board)
    assert pdfs_of(board).keys() == {"scores", "roc-for-the-paper", "cost"}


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


PROBE = """<script>
const column = () => [...comparison.tBodies[0].rows].map((row) => row.cells[4].textContent);
const button = comparison.tHead.querySelectorAll("button")[4];
button.focus();
const seen = { focused: document.activeElement === button };
button.click();
seen.down = column();
button.click();
seen.up = column();
seen.injected = document.querySelectorAll("img, i").length;
seen.labels = [...document.querySelectorAll("svg text")].map((text) => text.textContent);
seen.cells = [...document.querySelectorAll("td, th")].map((cell) => cell.textContent);
const roc = document.querySelector("#figure-roc");
roc.querySelector("[data-series]").dispatchEvent(new Event("pointerover", { bubbles: true }));
const bright = roc.querySelectorAll("[data-series]:not(.dimmed) text");
seen.bright = [...bright].map((text) => text.textContent);
document.body.textContent = JSON.stringify(seen);
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_in_a_browser_tables_sort_by_number_and_names_stay_text(full, tmp_path):
    page = tmp_path / "page.html"
    page.write_text(full[1] + PROBE, encoding="utf-8")
    flags = ["--headless", "--no-first-run", f"--user-data-dir={tmp_path / 'profile'}"]
    off = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags += [f"--disable-{feature}" for feature in off]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *flags, "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert seen["focused"]
    assert seen["down"] == ["7,600", "950", "0", "\N{EN DASH}"]
    assert seen["up"] == ["0", "950", "7,600", "\N{EN DASH}"]
    assert seen["injected"] == 0
    assert {HOSTILE_CLASS, HOSTILE_POOLER} <= set(seen["labels"]) & set(seen["cells"])
    assert [label.rpartition(" ")[0] for label in seen["bright"]] == [HOSTILE_POOLER]
