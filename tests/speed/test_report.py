import pytest

import bench
from tests.bench.report.boards import make_board


@pytest.mark.parametrize(("poolers", "classes"), [(1, 2), (14, 2), (25, 2), (14, 29)])
def test_report(benchmark, tmp_path, poolers, classes):
    names = [[f"name-{n}" for n in range(count)] for count in (poolers, classes)]
    board = make_board(tmp_path, *names, folds=5, tiles=36)
    benchmark.pedantic(bench.rewrite, (board.folder,), rounds=3)
    assert (board.folder / "figures" / "roc.pdf").exists()
