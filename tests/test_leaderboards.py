"""A newcomer's run of a built-in suite must land on its committed board, and not beside it."""

from pathlib import Path

import pytest

import bench
from bench.experiment import Experiment
from bench.leaderboard.board import Board
from bench.protocol.entrants import Entrant

BOARDS = sorted((Path(__file__).parent.parent / "leaderboards").glob("*/board.json"))

CLASSIC = ("musk1", "musk2", "fox", "tiger", "elephant")


@pytest.mark.parametrize("folder", [file.parent for file in BOARDS], ids=lambda path: path.name)
def test_a_committed_board_has_todays_fingerprint_and_code(tmp_path, real_data, folder):
    info = Board.read(folder).info
    data = info.dataset and real_data("classic" if info.dataset in CLASSIC else info.dataset)
    suite = bench.Suite.load(info.arguments[1], data).updated(info.settings)
    if info.name == suite.name:
        resolved = {key: info.settings[key] for key in ("train.precision", "train.select")}
        assert suite.file == bench.Suite.load(suite.name).updated(resolved).file
    experiment = Experiment.prepare(suite, bench.LocalExecutor(0, "cpu"), tmp_path)
    assert experiment.fingerprint == info.fingerprint
    # Otherwise adding a pooler would set these rows apart.
    codes = {label: row.code for label, row in info.rows.items() if not row.skipped}
    assert codes == {label: experiment.code(Entrant.parse(label)) for label in codes}
