from bench.leaderboard.index import MARK, Index
from bench.leaderboard.ranks import write_summary
from bench.report.site import write_site
from tests.bench.report.boards import make_board


def test_the_site_has_the_same_bytes_each_time_and_leaves_the_users_own_pages(tmp_path):
    folder = tmp_path / "leaderboards"
    boards = {name: make_board(tmp_path, ["mean", "max"], name=name, folds=1) for name in "ab"}
    write_summary(folder / "study", boards)

    def written():
        write_site(Index.read(folder))
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    first = written()
    assert {folder / "ranks-your-tasks.pdf", folder / "study" / "ranks.pdf"} <= first.keys()
    assert written() == first
    index, study = folder / "index.html", folder / "study" / "summary.html"
    index.write_text("<h1>Our lab</h1>")
    study.write_bytes(first[study].replace(MARK.encode(), b""))
    own = {path: path.read_bytes() for path in (index, study)}
    assert written() == first | own


def test_a_diagram_goes_with_the_boards_that_it_showed(tmp_path):
    folder = tmp_path / "leaderboards"
    for name in "ab":
        make_board(tmp_path, ["mean", "max"], name=name, folds=1)
    write_site(Index.read(folder))
    (folder / "ranks-for-the-paper.pdf").write_bytes((folder / "ranks-your-tasks.pdf").read_bytes())
    (folder / "b" / "board.json").unlink()
    write_site(Index.read(folder))
    assert [path.name for path in folder.glob("*.pdf")] == ["ranks-for-the-paper.pdf"]
