"""The pages in Chromium, from `file://`."""

import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from bench.leaderboard.ranks import write_summary
from bench.leaderboard.summary import summarise
from bench.publish import rewrite_all
from tests.bench.report.boards import HOSTILE_CLASS, HOSTILE_POOLER, add_sweep, make_board

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

LONG = "sparseconvmil:channels=12,downsampling=10,shuffle_coords=true"
RANKED = ["mean", "max", "gated-attention", HOSTILE_POOLER, LONG]
PAGES = ["toy/report.html", "index.html", "my study/summary.html"]
A4_PIXELS = 703  # Within margins of 12 mm.


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """In a site with a study of 23 tasks. Its control and its unranked rows score best."""
    out, rows = tmp_path_factory.mktemp("site"), [*RANKED, "lse", "clam", "(chance)"]
    board = make_board(out, rows, ["no", HOSTILE_CLASS], tiles=16, failed=[("lse", 0)])
    board.info.rows["clam"].outdated = True
    add_sweep(board, {"train.lr": [0.01, 0.0005, 0.002]})
    other = make_board(out, ["max", "mean"], name="a #2", folds=1)
    write_summary(
        out / "leaderboards" / "my study",
        {"first": board} | {f"task {n}": other for n in range(22)},
    )
    rewrite_all([board.folder, other.folder], None, None, None)
    return board


@pytest.fixture(scope="module")
def browser():
    off = ["gpu", "quic", "background-networking", "component-update", "sync"]
    with playwright.sync_playwright() as driver:
        flags = [f"--disable-{feature}" for feature in off]
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def visit(browser, board):
    """Open a page. It must load no other file, and raise no error."""
    trouble, page = [], browser.new_page()
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda r: r.is_navigation_request() or trouble.append(r.url))

    def visit(name=PAGES[0], width=1280, **media):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(**media)
        page.goto((board.folder.parent / name).as_uri())
        return page

    yield visit
    page.close()
    assert trouble == []


def sort(page, table, heading):
    page.locator(table).get_by_role("button", name=heading).first.press("Enter")
    return page.locator(f"{table} td:first-child").all_text_contents()


@pytest.mark.parametrize(
    ("table", "heading", "column", "ascending"),
    [
        ("#scores", "Recall", "recall_mean", False),
        ("#scores", "Cross-entropy", "cross_entropy_mean", True),
        ("#comparison", "AUC gap", "difference", False),
        ("#comparison", "Tiles/s", "tiles_per_second", False),
        ("#comparison", "Training", "train_seconds", True),
    ],
)
def test_a_click_puts_the_best_first_and_leaves_the_unranked_below(
    visit, board, table, heading, column, ascending
):
    page, values = visit(), summarise(board).set_index("pooler")[column].fillna(0)
    page.locator(table).get_by_role("button", name="Pooler").click()
    for direction in (ascending, not ascending):
        names = sort(page, table, heading)
        assert sorted(names[:5]) == sorted(RANKED)
        assert values[names[:5]].tolist() == sorted(values[RANKED], reverse=not direction)


def test_rows_that_are_not_ranked_stand_under_their_own_heading(visit):
    groups = visit().locator("#scores .apart").all_inner_texts()
    assert [text.strip().splitlines()[0] for text in groups] == ["Controls", "Not ranked"]
    assert ["(chance)" in groups[0], "lse" in groups[1], "clam" in groups[1]] == [True] * 3


def test_swept_values_sort_as_numbers(visit):
    names = sort(visit(), "#sweeps table", "train.lr")
    assert [name.split()[0] for name in names] == ["0.0005", "0.002", "0.01"]


def test_names_stay_text_and_pointing_at_one_dims_the_other_curves(visit):
    page = visit()
    assert page.locator("img, i").count() == 0
    assert {HOSTILE_CLASS, HOSTILE_POOLER} <= set(page.locator("td, th").all_text_contents())
    assert HOSTILE_POOLER in page.locator("svg text").all_text_contents()
    page.locator("#figure-roc text", has_text="max").hover()
    (bright,) = page.locator("#figure-roc [data-series]:not(.dimmed) text").all_text_contents()
    assert bright.startswith("max (")


def test_every_link_leads_somewhere_and_each_page_leads_back(visit, board):
    site, found = board.folder.parent, {}
    for name in [*PAGES, "a #2/report.html"]:
        page = visit(name)
        links = map(urlparse, page.locator("a").evaluate_all("links => links.map(a => a.href)"))
        found[name] = set()
        for link in links:
            assert link.scheme == "file"
            path = Path(unquote(link.path))
            assert path.is_file()
            assert not link.fragment or page.locator(f"[id='{link.fragment}']").count() == 1
            found[name].add(path.relative_to(site).as_posix())
    assert found["index.html"] >= found.keys()
    assert all("index.html" in links for links in found.values())
    assert found["my study/summary.html"] >= {"toy/report.html", "my study/summary.bib"}
    files = ["leaderboard.csv", "leaderboard.tex", "references.bib", "trials.csv"]
    assert found["toy/report.html"] >= {f"toy/{file}" for file in files}


BEYOND = """(parts, width) => parts.filter((part) => {
    const box = part.getBoundingClientRect();
    return box.left < 0 || box.right > width;
}).map((part) => part.textContent)"""


@pytest.mark.parametrize("name", PAGES)
def test_on_a_phone_figures_fit_and_can_be_read(visit, name):
    page = visit(name, 390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("svg, svg text").evaluate_all(BEYOND, 390) == []
    pixels = "texts => texts.map(t => parseFloat(t.style.fontSize) * t.ownerSVGElement.getCTM().a)"
    assert min(page.locator("svg text").evaluate_all(pixels)) > 7


def test_on_a_phone_names_stay_in_view_and_whole(visit):
    page = visit(width=390)
    page.locator("#scores").evaluate("table => table.parentElement.scrollLeft = 9999")
    assert (
        page.locator("#scores td:first-child, #scores td:last-child").evaluate_all(BEYOND, 391)
        == []
    )
    heights = "words => words.map(word => word.offsetHeight)"
    assert len(set(page.locator("#scores td span").evaluate_all(heights))) == 1


@pytest.mark.parametrize("name", PAGES)
def test_print_cuts_no_column_and_is_light_in_a_dark_browser(visit, name):
    page = visit(name, A4_PIXELS, media="print", color_scheme="dark")
    shown = page.locator("td:visible, th:visible, svg text")
    assert shown.evaluate_all(BEYOND, A4_PIXELS) == []
    assert brightness(page, "body", "backgroundColor") == 255


def brightness(page, selector, colour):
    script = f"part => Math.min(...getComputedStyle(part).{colour}.match(/\\d+/g).slice(0, 3))"
    return page.locator(selector).first.evaluate(script)


def test_the_dark_theme_reaches_the_figures(visit):
    for scheme, dark in [("light", False), ("dark", True)]:
        page = visit(color_scheme=scheme)
        for selector, colour in [("body", "backgroundColor"), ("svg path", "fill")]:
            assert (brightness(page, selector, colour) < 50) == dark
        for selector, colour in [("td", "color"), ("svg text", "fill")]:
            assert (brightness(page, selector, colour) > 200) == dark
