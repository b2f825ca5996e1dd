import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bench.leaderboard import cells, statistics, uncertainty
from milzoo.tasks.classification.metrics import area_under_roc
from tests.bench.leaderboard import simulation


def estimates_of(ratio=0.0, **scores):
    frame = pd.DataFrame(scores)
    return uncertainty.over_splits(frame, list(range(len(frame))), ratio)


@pytest.mark.parametrize("design", [simulation.repeated_folds, simulation.fixed_test])
@pytest.mark.parametrize(("learners", "runs"), [(2, 120), (6, 30), (20, 12)])
def test_error_rates_hold_and_a_real_gap_is_found_more_often_than_by_holm(design, learners, runs):
    equal = simulation.simulate(design, learners, 0, runs)
    assert equal["ruled out"] <= 0.05
    assert equal["covered"] >= 0.93
    ahead = simulation.simulate(design, learners, 0.15, runs // 2)
    assert ahead["ruled out"] > ahead["ruled out before"] + 0.02


def test_three_seeds_that_agree_by_luck_do_not_rule_a_pooler_out():
    """Twelve equal poolers, whose seeds matter five times as much as the choice of patients."""
    random, rows, out = np.random.default_rng(0), [*"abcdefghijkl"], []
    for _ in range(200):
        scores = 0.8 + random.normal(0, 0.01, 12) + random.normal(0, 0.05, (3, 12))
        draws = scores[..., None] + random.normal(0, 0.01, (12, 100))
        estimates = uncertainty.over_patients(pd.DataFrame(scores, columns=rows), draws, 98)
        out += [not estimates.could_be_best(row, rows, False) for row in rows[:3]]
    assert np.mean(out) <= 0.05


def test_one_gap_is_a_t_test_with_a_wider_error():
    a, b = np.random.default_rng(0).normal([[0.82], [0.8]], 0.03, (2, 50))
    plain, (gap,) = stats.ttest_rel(a, b), estimates_of(a=a, b=b).gaps([("a", "b")])
    assert (gap.p, gap.low, gap.high) == pytest.approx((plain.pvalue, *plain.confidence_interval()))
    (wider,) = estimates_of(1 / 9, a=a, b=b).gaps([("a", "b")])
    assert (wider.high - wider.low) / (gap.high - gap.low) == pytest.approx(2.56, abs=0.005)


@pytest.mark.parametrize("sides", [1, 2])
@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_the_correction_is_that_of_the_largest_of_correlated_normals(correlation, sides):
    covariance = correlation + (1 - correlation) * np.eye(4)
    z, normal = 2.2, stats.multivariate_normal(cov=covariance, seed=0)
    inside = normal.cdf([z] * 4, lower_limit=[-z if sides == 2 else -9] * 4)
    found = statistics.any_below(sides * stats.norm.sf(z), 4, correlation, sides)
    assert found == pytest.approx(1 - inside, abs=2e-4)


def test_gaps_to_one_row_agree_with_dunnetts_test():
    scores = np.random.default_rng(0).normal([[0], [0.04], [0.06], [0.08]], 1, (4, 2000))
    named = dict(zip("abcd", scores, strict=True))
    gaps = estimates_of(**named).gaps([(row, "a") for row in "bcd"])
    expected = stats.dunnett(*scores[1:], control=scores[0], random_state=0)
    assert [gap.p for gap in gaps] == pytest.approx(expected.pvalue, abs=0.02)
    assert [gap.low for gap in gaps] == pytest.approx(expected.confidence_interval().low, abs=0.003)


def test_a_printed_interval_and_its_p_value_never_disagree():
    random, seen = np.random.default_rng(0), set()
    for _ in range(150):
        shape = random.integers(2, 26), random.integers(2, 16)
        scale = random.choice([0, 1e-4, 1e-2])  # 0 gives the same gap on every split.
        scores = 0.8 + scale * random.normal(size=shape)
        scores += (scale or 0.01) * random.integers(-2, 3, (shape[0], 1))
        named = {str(at): row for at, row in enumerate(scores)}
        for gap in estimates_of(0.25, **named).gaps([(row, "0") for row in list(named)[1:]]):
            texts = [t.replace("\N{MINUS SIGN}", "-") for t in cells.gap_cells(*gap[:4])]
            low, high = map(float, texts[1].split(" to "))
            significant = float(texts[2].lstrip("<")) < 0.05
            assert significant == (gap.p < 0.05) == (low > 0 or high < 0)
            assert low <= float(texts[0]) <= high
            assert "-0.000" not in " ".join(texts)
            seen.add(significant)
    assert seen == {True, False}
    assert cells.gap_cells(0.01, 0.00001, 0.02, 0.0498)[1:] == ["+0.001 to +0.020", "0.049"]


def test_the_detectable_gap_is_detected_four_times_in_five():
    a, b = np.random.default_rng(0).normal(0.8, 0.03, (2, 15))
    (gap,) = estimates_of(a=a, b=b).gaps([("a", "b")])
    shift = gap.detectable / stats.sem(a - b)
    assert stats.nct.sf(stats.t.ppf(0.975, 14), 14, shift) == pytest.approx(0.8, abs=0.02)


def test_gaps_without_variance():
    same = np.linspace(0.5, 0.7, 5)
    estimates = estimates_of(0.25, a=same, b=same, c=same + 0.1)
    assert estimates.gaps([("a", "b")])[0][:4] == (0, 0, 0, 1)
    assert estimates.gaps([("c", "a")])[0].p == pytest.approx(stats.binomtest(5, 5).pvalue)
    assert estimates.could_be_best("a", ["a", "b"], lower_is_better=False)
    assert estimates_of(a=[1.0], b=[0.0]) is None


def test_a_scores_interval_stays_within_its_limits():
    hits = np.arange(400) < 380
    wilson = stats.binomtest(380, 400).proportion_ci(method="wilson")
    estimates = estimates_of(good=hits, perfect=np.ones(400))
    assert estimates.interval("good", (0, 1), 400) == pytest.approx(wilson, abs=3e-4)
    perfect = stats.binomtest(50, 50).proportion_ci(method="wilson")
    assert estimates.interval("perfect", (0, 1), 50) == pytest.approx(perfect, abs=1e-3)
    assert estimates.interval("good", (0, 1), 40, capped=True) == pytest.approx(
        stats.binomtest(38, 40).proportion_ci(method="wilson"), abs=1e-3
    )
    wild = estimates_of(error=[0.1, 0.1, 2.0], r2=[0.9, 0.9, -1.0])
    low, high = wild.interval("error", (0, np.inf), 9)
    assert 0 < low < 2.2 / 3 < high
    assert wild.interval("r2", (-np.inf, 1), 9) == pytest.approx((1 - high, 1 - low))


def test_the_bootstrap_keeps_patients_whole_and_classes_at_their_size():
    patients, labels = np.array([5, 5, 1, 2, 3, 3, 4]), np.array([0, 0, 0, 1, 1, 1, 1])
    weights = uncertainty.bootstrap_weights(labels, patients, 200)
    assert (weights[:, 0] == weights[:, 1]).all()
    assert (weights[:, [0, 2]].sum(1) == 2).all()
    assert (weights[:, [3, 4, 6]].sum(1) == 3).all()
    assert weights.std(0).min() > 0.5


def test_the_bootstraps_variance_of_an_auc_is_delongs():
    labels, patients = (np.arange(80) < 12).astype(int), np.arange(80)
    scores = np.random.default_rng(0).normal(labels)
    wins = scores[:12, None] > scores[12:]
    delong = wins.mean(1).var(ddof=1) / 12 + wins.mean(0).var(ddof=1) / 68
    weights = uncertainty.bootstrap_weights(labels, patients, 20_000)
    assert area_under_roc(labels == 1, scores, weights).var() == pytest.approx(delong, rel=0.05)
    assert 11 < uncertainty.bootstrap_df(labels, patients) < 16
