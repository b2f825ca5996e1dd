"""`index.html`, which leads to every board, and each study's `summary.html`."""

import re
from pathlib import Path
from urllib.parse import quote

from bench.leaderboard.board import Board
from bench.leaderboard.index import CAUTION, MARK, Index
from bench.leaderboard.overview import Overview
from bench.report.figures import is_ours, write_chart
from bench.report.ranks import critical_difference
from bench.report.rendering import render
from bench.report.style import style
from milzoo.files import write_file

_FILES = {
    "summary.csv": "CSV",
    "summary.md": "Markdown",
    "summary.tex": "LaTeX",
    "summary.bib": "BibTeX",
}


def write_site(index: Index) -> None:
    """A page that lacks the mark of a generated one is the user's, and stays."""
    for name, study in index.studies.items():
        folder = index.folder / name
        if _may_write(folder / "summary.html"):
            files = {file: title for file, title in _FILES.items() if (folder / file).exists()}
            section = _section(study, folder, "ranks", "../")
            page = render("study.html", mark=MARK, name=name, section=section, files=files)
            write_file(folder / "summary.html", page)
    if not _may_write(index.folder / "index.html"):
        return
    sections = {}
    for overview in index.overviews:
        name = "ranks-" + re.sub(r"\W+", "-", overview.title.lower()).strip("-")
        sections[name] = _section(overview, index.folder, name, "")
    for file in index.folder.glob("ranks-*.pdf"):
        if file.stem not in sections and is_ours(file):
            file.unlink()
    links = {(r, 0): _link(board, "") for r, board in enumerate(index.boards)}
    page = render(
        "index.html", mark=MARK, index=index, links=links, caution=CAUTION, sections=sections
    )
    write_file(index.folder / "index.html", page)


def _may_write(page: Path) -> bool:
    return not page.exists() or MARK.encode() in page.read_bytes()


def _link(board: Board, up: str) -> str:
    return f"{up}{quote(board.folder.name)}/report.html"


def _section(overview: Overview, folder: Path, name: str, up: str) -> dict[str, object]:
    """What a page needs of poolers x tasks. The diagram's PDF goes into `folder`."""
    table, links = overview.table(), [_link(board, up) for board in overview.boards.values()]
    diagram, pdf = None, folder / f"{name}.pdf"
    if len(overview.mean_ranks) > 1:
        with style():
            ranks, critical = overview.mean_ranks, overview.critical_difference
            diagram = write_chart(
                critical_difference(name, ranks, overview.groups, critical), folder
            )
    elif is_ours(pdf):
        pdf.unlink()
    return {
        "overview": overview,
        "table": table,
        "links": {(-1, c): link for c, link in enumerate(links, len(table.header) - len(links))},
        "task_links": {(r, 0): link for r, link in enumerate(links)},
        "name": name,
        "diagram": diagram,
    }
