import pytest

import bench
from bench.protocol import limits
from milzoo import InputError
from tests.cohorts import make_suite, run


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        *(({"settings": {key: 10**30}}, key) for key in limits.SETTINGS if key != "model.hidden"),
        ({"settings": {"model.hidden": [8, 10**9]}}, "model.hidden is 1,000,000,000"),
        ({"settings": {"split.repeats": 1000, "split.folds": 20}}, "repeats x split.folds"),
        ({"settings": {"model.width": 16_000, "model.hidden": [16_000]}}, "parameters"),
        ({"tune": 10**9}, "trials in one command is 3,000,000,000"),
        ({"poolers": [f"attention:hidden={10**12}"]}, "option hidden of 'attention'"),
        ({"poolers": ["flow-mil:blocks=1000000"]}, "10,000 tensors"),
    ],
)
def test_absurd_sizes_are_refused_before_any_training(tmp_path, performed, keywords, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, **keywords)
    assert not performed


@pytest.mark.parametrize(
    ("parameters", "trials"),
    [
        ({"hidden": range(1, 1001), "train.batch_size": range(1, 1001)}, None),
        ({"train.lr": None}, 10**9),
        ({"train.epochs": [1, 10**9]}, None),
        ({"hidden": [8, 10**9]}, None),
    ],
)
def test_absurd_sweeps_are_refused_before_any_training(tmp_path, performed, parameters, trials):
    local = bench.LocalExecutor(0, "cpu")
    with pytest.raises(InputError, match="the limit is"):
        bench.sweep(
            make_suite(), "attention", parameters, trials=trials, out=tmp_path, executor=local
        )
    assert not performed


@pytest.mark.parametrize(
    ("limit", "size"), [("BAGS", 48), ("TILES", 11), ("FEATURES", 6), ("CLASSES", 2)]
)
def test_a_cohort_may_reach_each_limit_but_not_pass_it(tmp_path, monkeypatch, limit, size):
    monkeypatch.setattr(limits, limit, size)
    assert bench.plan(make_suite(), ["mean"], out=tmp_path).to_do == {"mean": 3}
    monkeypatch.setattr(limits, limit, size - 1)
    with pytest.raises(InputError, match=f"is {size}, and the limit is {size - 1}"):
        bench.plan(make_suite(), ["mean"], out=tmp_path)
