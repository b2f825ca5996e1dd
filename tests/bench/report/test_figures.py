"""What the figures plot, read back from their artists."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from sklearn.metrics import confusion_matrix, roc_auc_score

from bench.leaderboard.documents import read_sweep
from bench.leaderboard.summary import summarise
from bench.report import curves, scores
from bench.report.confusion import confusion_matrices
from bench.report.evidence import FALSE_POSITIVE_RATES, gather, roc_curve
from bench.report.figures import charts
from bench.report.sheet import fitted, style
from bench.report.sweep_curves import sweep_chart
from bench.report.tile_maps import raster
from bench.trials.records import Records
from tests.bench.report.boards import add_sweep, make_board

LONG = "sparseconvmil:channels=12,downsampling=10,shuffle_coords=true"


@pytest.fixture(autouse=True)
def _style():
    with style():
        yield


def plots_of(chart):
    return chart.sheet.figure.axes[1:]


def records_of(board, rank):
    return [Records(board.run_folder).read(f"k{rank}-{fold}") for fold in range(3)]


@pytest.mark.parametrize("classes", ["ab", "abcd"])
def test_the_area_under_a_drawn_curve_is_sklearns_auc(tmp_path, classes):
    board = make_board(tmp_path, ["mean", "max"], classes)
    (ax,) = plots_of(curves.roc_curves(board, gather(board, summarise(board))))
    for line, rank in zip(ax.lines[:2], [1, 0], strict=True):
        aucs = [
            roc_auc_score(np.array(r.labels) == c, r.predictions[:, c])
            for r in records_of(board, rank)
            for c in ([1] if len(classes) == 2 else range(4))
        ]
        area = np.trapezoid(line.get_ydata(), line.get_xdata())
        assert area == pytest.approx(np.mean(aucs), abs=0.003)


def test_tied_scores_give_the_diagonal_whatever_their_order():
    curve = roc_curve(np.array([True, True, False, False]), np.zeros(4))
    np.testing.assert_allclose(curve, FALSE_POSITIVE_RATES)


def test_rows_of_a_confusion_matrix_are_the_true_classes(tmp_path):
    board = make_board(tmp_path, classes="abc")
    labels = np.concatenate([r.labels for r in records_of(board, 0)])
    guesses = np.concatenate([r.predictions.argmax(1) for r in records_of(board, 0)])
    chart = confusion_matrices(board, gather(board, summarise(board)))
    cells = [text for text in chart.sheet.paper.texts if text.get_text().isdigit()]
    cells.sort(key=lambda text: text.get_position()[::-1])
    expected = 100 * confusion_matrix(labels, guesses, normalize="true")
    assert [int(text.get_text()) for text in cells] == expected.round().ravel().tolist()


def test_a_learning_curve_marks_the_chosen_epoch(tmp_path):
    board = make_board(tmp_path)
    _, ax = plots_of(curves.learning_curves(board, gather(board, summarise(board))))
    record, (line,) = records_of(board, 0)[0], ax.lines
    assert line.get_ydata().tolist() == [epoch.val_loss for epoch in record.history]
    assert line.get_xdata()[line.get_markevery()].tolist() == [record.best_epoch]


def test_each_trial_and_each_interval_is_on_its_poolers_rung(tmp_path):
    board = make_board(tmp_path, ["mean", "max", "lse"], failed=[("max", 1)])
    summary = summarise(board).set_index("pooler", drop=False)
    (ax,) = plots_of(scores.trial_scores(board, summary))
    names = [label.get_text() for label in ax.get_yticklabels()]
    dots = sorted((names[round(y)], x) for x, y in ax.collections[0].get_offsets().tolist())
    assert dots == sorted(board.trials[["pooler", "auc"]].dropna().itertuples(index=False))
    (ax,) = plots_of(scores.paired_differences(board, summary))
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert sorted(names) == ["lse", "max"]
    for (low, y), (high, _) in ax.collections[0].get_segments():
        row = summary.loc[names[round(y)]]
        assert (low, high) == (row.interval_low, row.interval_high)


def test_a_grid_is_in_order_and_its_star_follows_validation(tmp_path):
    board = make_board(tmp_path)
    name = add_sweep(board, {"tiles": [0, 16, 2]}, best=1)
    _, test, tiles = plots_of(sweep_chart(board, name, read_sweep(board, name)))
    curve, star = test.lines
    assert [label.get_text() for label in test.get_xticklabels()] == ["2", "16", "all"]
    np.testing.assert_allclose(curve.get_ydata(), [0.52, 0.51, 0.5])
    np.testing.assert_allclose(star.get_xydata(), [[1, 0.51]])
    band = test.collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 0, 1]), [0.42, 0.62])
    assert tiles.get_ylabel() == "Tile AUC (test)"


def test_a_search_has_a_plot_for_each_parameter_and_their_importance(tmp_path):
    board = make_board(tmp_path)
    values = {"lr": [1e-4, 1e-3, 1e-2], "mode": ["b", "a", "b"]}
    name = add_sweep(board, values, pruned=[2], search=True, importance={"lr": 0.2, "mode": 0.8})
    rate, mode, bars = plots_of(sweep_chart(board, name, read_sweep(board, name)))
    whole, pruned = (dots.get_offsets() for dots in rate.collections)
    np.testing.assert_allclose(whole, [[1e-4, 0.5], [1e-3, 0.49]])
    np.testing.assert_allclose(pruned, [[1e-2, 0.48]])
    assert rate.get_xscale() == "log"
    assert [label.get_text() for label in mode.get_xticklabels()] == ["b", "a"]
    assert [label.get_text() for label in bars.get_yticklabels()] == ["mode", "lr"]
    assert [bar.get_width() for bar in bars.patches] == [0.8, 0.2]


def test_no_label_leaves_the_figure_with_twenty_poolers_of_long_names(tmp_path):
    poolers = [f"{LONG},k={n}" for n in range(20)]
    board = make_board(tmp_path, poolers, ["W" * 40, "lung adenocarcinoma"], folds=2, tiles=4)
    summary = summarise(board)
    for chart in charts(board, summary, gather(board, summary)):
        figure = chart.sheet.figure
        drawn = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
        assert drawn.bounds == pytest.approx(figure.bbox_inches.bounds, abs=0.01), chart.name


def test_a_long_name_breaks_between_options_and_a_cut_one_keeps_its_ends():
    assert fitted("flow-mil:h=0.2,k=5", 15) == "flow-mil:h=0.2,\nk=5"
    assert fitted("abcdefghijk", 6, 1) == "abc…jk"


def test_a_sparse_grid_is_drawn_exactly_with_y_downwards():
    coords = 1000 + 256 * np.array([[0.0, 0], [1, 0], [3, 2]])
    expected = np.full((3, 4), np.nan)
    expected[0, 0], expected[0, 1], expected[2, 3] = 1, 2, 3
    np.testing.assert_array_equal(raster(coords, np.array([1.0, 2, 3]), 50), expected)
    assert raster(np.zeros((2, 2)), np.array([1.0, 2]), 50).tolist() == [[2]]


def test_one_high_tile_among_many_stays_in_sight():
    coords, values = np.random.default_rng(0).random((20_000, 2)), np.zeros(20_000)
    values[7] = 1
    image = raster(coords, values, 20)
    assert max(image.shape) == 20
    assert np.nansum(image) == 1
