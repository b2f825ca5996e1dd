"""What the figures plot, read back from their artists."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

from bench.leaderboard import figure_data
from bench.leaderboard.documents import read_sweep
from bench.leaderboard.summary import summarise
from bench.report import curves, scores
from bench.report.confusion import confusion_matrices
from bench.report.figures import charts
from bench.report.ranks import critical_difference
from bench.report.regression import predicted_against_true
from bench.report.style import shortened, style, wrapped
from bench.report.survival import kaplan_meier
from bench.report.sweep_curves import sweep_chart, training_size_chart
from bench.report.tile_maps import tile_maps
from bench.trials.records import Records
from milzoo.tasks import Regression, Survival
from tests.bench.report.boards import add_sweep, make_board

LONG = "sparseconvmil:channels=12,downsampling=10,shuffle_coords=true"


@pytest.fixture(autouse=True)
def _style():
    with style():
        yield


def plots_of(chart):
    return chart.figure.axes


def draw(figure, board):
    return figure(board, figure_data.collect(board))


def records_of(board, rank):
    return [Records(board.run_folder).read(f"k{rank}-{fold}") for fold in range(3)]


@pytest.mark.parametrize("classes", ["ab", "abcd"])
def test_the_area_under_a_drawn_curve_is_sklearns_auc(tmp_path, classes):
    board = make_board(tmp_path, ["mean", "max"], classes)
    (ax,) = plots_of(draw(curves.roc_curves, board))
    for line, rank, name in zip(ax.lines[:2], [1, 0], ["max", "mean"], strict=True):
        aucs = [
            roc_auc_score(np.array(r.labels) == c, r.predictions[:, c])
            for r in records_of(board, rank)
            for c in ([1] if len(classes) == 2 else range(4))
        ]
        area = np.trapezoid(line.get_ydata(), line.get_xdata())
        assert area == pytest.approx(np.mean(aucs), abs=0.003)
        assert line.get_label() == f"{name} ({np.mean(aucs):.3f})"


def test_many_curves_are_spread_over_panels_and_a_pooler_keeps_its_colour(tmp_path):
    def looks(poolers):
        axes = plots_of(draw(curves.roc_curves, make_board(tmp_path, poolers, folds=1)))
        return [
            {line.get_label().split()[0]: line for line in ax.get_legend_handles_labels()[0]}
            for ax in axes
        ]

    many = looks(["mean", "mine", *(f"max:k={n}" for n in range(11))])
    assert [len(panel) for panel in many] == [5, 5, 3]
    assert len({str(line._unscaled_dash_pattern) for line in many[0].values()}) == 5
    (few,) = looks(["mine", "attention", "mean"])
    for name in ("mean", "mine"):
        assert few[name].get_color() == many[-1][name].get_color()
    assert len({line.get_color() for line in few.values()}) == 3


def test_rows_of_a_confusion_matrix_are_the_true_classes(tmp_path):
    board = make_board(tmp_path, classes="abc")
    labels = np.concatenate([r.labels for r in records_of(board, 0)])
    guesses = np.concatenate([r.predictions.argmax(1) for r in records_of(board, 0)])
    (ax,) = plots_of(draw(confusion_matrices, board))
    cells = sorted(ax.texts, key=lambda text: text.get_position()[::-1])
    expected = 100 * confusion_matrix(labels, guesses, normalize="true")
    assert [int(text.get_text()) for text in cells] == expected.round().ravel().tolist()
    assert ax.yaxis_inverted()


def test_a_learning_curve_names_the_tasks_loss_and_marks_the_chosen_epoch(tmp_path):
    board = make_board(tmp_path, task=Survival())
    _, ax = plots_of(draw(curves.learning_curves, board))
    record, (line,) = records_of(board, 0)[0], ax.lines
    np.testing.assert_allclose(line.get_ydata(), [e.val_loss for e in record.history], rtol=1e-3)
    assert line.get_xdata()[line.get_markevery()].tolist() == [record.best_epoch]
    assert ax.get_ylabel().split() == ["Validation", "negative", "log-likelihood"]


def test_the_numbers_at_risk_stand_under_their_times(tmp_path):
    board = make_board(tmp_path, task=Survival())
    (ax,) = plots_of(draw(kaplan_meier, board))
    records = records_of(board, 0)
    time = np.concatenate([np.array(r.labels)[:, 0] for r in records])
    high = np.concatenate([r.predictions[:, 0] > np.median(r.predictions[:, 0]) for r in records])
    assert ax.get_xticks().tolist() == [0, 10, 20, 30, 40, 50]
    expected = ["At risk"]
    for name, group in [("Low risk", ~high), ("High risk", high)]:
        expected += [name, *(str((time[group] >= tick).sum()) for tick in ax.get_xticks())]
    assert [text.get_text() for text in ax.texts] == expected
    assert [text.xy[0] for text in ax.texts[2:8]] == ax.get_xticks().tolist()
    assert ax.lines[0].get_ydata()[50] > ax.lines[1].get_ydata()[50]
    assert ax.get_title() == "mean\nnominal log-rank p < 0.001"


def test_predictions_are_drawn_against_the_true_values_in_their_units(tmp_path):
    board = make_board(tmp_path, task=Regression(target="age"))
    (ax,) = plots_of(draw(predicted_against_true, board))
    pairs = [
        p for r in records_of(board, 0) for p in zip(r.labels, r.predictions[:, 0], strict=True)
    ]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), sorted(pairs), atol=0.005)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("True age", "Predicted age")


def test_tile_maps_have_a_key_and_name_the_poolers_without_one(tmp_path):
    board = make_board(tmp_path, ["attention", "mean"], tiles=16)
    rows = figure_data.collect(board)
    rows["mean"].maps = []
    chart = tile_maps(board, rows)
    key, labels, attention = plots_of(chart)
    assert {"negative", "positive", "low", "high"} <= {text.get_text() for text in key.texts}
    negative, positive = key.images[1].get_array()[0, [0, -1]]
    assert labels.images[0].get_array()[0, [0, -1]].tolist() == [[*negative], [*positive]]
    assert attention.get_title("left") == "attention"
    assert chart.caption.endswith("score no tiles: mean.")


def test_each_encoder_has_its_own_dot_beside_each_pooler(tmp_path):
    board = make_board(tmp_path, ["mean on uni", "max on uni", "mean on conch", "max on conch"])
    (ax,) = plots_of(scores.encoder_scores(board, summarise(board)))
    names = [label.get_text() for label in ax.get_yticklabels()]
    dots = {
        f"{names[round(y)]} on {line.get_label()}": x
        for line in ax.lines
        for x, y in line.get_xydata()
    }
    assert dots == pytest.approx(board.trials.groupby("pooler").auc.mean().to_dict())


def test_each_trial_and_each_interval_is_beside_its_poolers_name(tmp_path):
    board = make_board(tmp_path, ["mean", "max", "lse"], failed=[("max", 1)])
    summary = summarise(board).set_index("pooler", drop=False)
    (ax,) = plots_of(scores.trial_scores(board, summary))
    names = [label.get_text().removesuffix(" (incomplete)") for label in ax.get_yticklabels()]
    assert ax.get_yticklabels()[-1].get_text() == "max (incomplete)"
    dots = sorted((names[round(y)], x) for x, y in ax.collections[0].get_offsets().tolist())
    assert dots == sorted(board.trials[["pooler", "auc"]].dropna().itertuples(index=False))
    (low, _), (high, _) = ax.collections[1].get_segments()[names.index("lse")]
    assert (low, high) == (summary.score_low["lse"], summary.score_high["lse"])
    (ax,) = plots_of(scores.paired_differences(board, summary))
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert sorted(names) == ["lse"]
    for (low, y), (high, _) in ax.collections[0].get_segments():
        row = summary.loc[names[round(y)]]
        assert (low, high) == (row.interval_low, row.interval_high)


def test_a_grid_is_in_order_and_marks_the_best_on_validation_and_the_default(tmp_path):
    board = make_board(tmp_path)
    name = add_sweep(board, {"train.tiles": [0, 16, 2]}, best=1)
    _, test, tiles = plots_of(sweep_chart(board, name, read_sweep(board, name)))
    curve, star, ring = test.lines
    assert [label.get_text() for label in test.get_xticklabels()] == ["2", "16", "all"]
    np.testing.assert_allclose(curve.get_ydata(), [0.52, 0.51, 0.5])
    np.testing.assert_allclose(star.get_xydata(), [[1, 0.51]])
    np.testing.assert_allclose(ring.get_xydata(), [[2, 0.5]])
    band = test.collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 0, 1]), [0.42, 0.62])
    assert tiles.get_ylabel() == "Tile AUC (test)"


def test_a_search_has_a_plot_for_each_parameter_and_their_importance(tmp_path):
    board = make_board(tmp_path)
    values = {"train.lr": [1e-4, 1e-3, 1e-2], "model.embedder": ["b", "a", "b"]}
    name = add_sweep(
        board, values, pruned=[2], search=True, importance={"train.lr": 0.2, "model.embedder": 0.8}
    )
    rate, mode, bars = plots_of(sweep_chart(board, name, read_sweep(board, name)))
    whole, pruned = (dots.get_offsets() for dots in rate.collections)
    np.testing.assert_allclose(whole, [[1e-4, 0.5], [1e-3, 0.49]])
    np.testing.assert_allclose(pruned, [[1e-2, 0.48]])
    assert rate.get_xscale() == "log"
    assert [label.get_text() for label in mode.get_xticklabels()] == ["b", "a"]
    assert [label.get_text() for label in bars.texts] == ["model.embedder", "train.lr"]
    assert [bar.get_width() for bar in bars.patches] == [0.8, 0.2]


def test_sweeps_of_the_training_share_are_drawn_together_on_a_true_scale(tmp_path):
    board = make_board(tmp_path)
    names = [add_sweep(board, {"train.fraction": [1, 0.1, 0.5]}, pooler=p) for p in ("mean", "max")]
    (ax,) = plots_of(training_size_chart(board, {n: read_sweep(board, n) for n in names}))
    assert [line.get_label() for line in ax.lines] == ["mean", "max"]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[10, 0.51], [50, 0.52], [100, 0.5]])
    assert ax.get_xscale() == "log"
    assert {label.get_text() for label in ax.get_xticklabels()} == {"10%", "50%", "100%"}


def test_a_critical_difference_diagram_leads_each_name_to_its_rank():
    ranks = pd.Series({"a": 1.2, "b": 2.0, "c": 3.1, "d": 3.7})
    (ax,) = plots_of(critical_difference("ranks", ranks, [["a", "b"], ["b", "c", "d"]], 1.8))
    *leaders, first, second, ruler = ax.lines
    for line, text in zip(leaders, ax.texts, strict=False):
        assert line.get_xdata()[0] == ranks[text.get_text()]
        assert line.get_ydata()[-1] == text.get_position()[1]
    np.testing.assert_allclose([first.get_xdata(), second.get_xdata()], [[1.2, 2], [2, 3.7]], 0.03)
    assert np.ptp(ruler.get_xdata()) == pytest.approx(1.8)


def test_with_25_long_names_no_panel_leaves_its_figure_or_touches_another(tmp_path):
    poolers = [f"{LONG},k={n}" if n % 3 else f"pooler-{n}" for n in range(25)]
    board = make_board(tmp_path, poolers, ["W" * 40, "lung adenocarcinoma"], folds=2, tiles=4)
    for chart in charts(board, summarise(board), figure_data.collect(board)):
        boxes = [ax.get_tightbbox() for ax in plots_of(chart)]
        for n, box in enumerate(boxes):
            assert all(chart.figure.bbox.contains(*corner) for corner in box.corners()), chart.name
            assert not box.count_overlaps(boxes[:n]), chart.name


def test_a_long_name_breaks_between_options_and_a_cut_one_keeps_its_ends():
    assert wrapped("flow-mil:h=0.2,k=5", 15) == "flow-mil:h=0.2,\nk=5"
    assert wrapped("gated-attention on uni", 8) == "gated-attention\non uni"
    assert shortened("abcdefghijk", 6) == "abc…jk"
