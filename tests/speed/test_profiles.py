"""Where the time of a training step goes, on one thread."""

from functools import partial

import pandas as pd
import pytest
import torch

import milzoo
from tests.speed.test_poolers import DTYPES, SHAPES, make_bags, training, whole_step

pytestmark = pytest.mark.usefixtures("one_thread")

PRODUCTS = "mm$|scaled_dot_product|convolution|mkldnn_linear"


def pooler_step(name, precision, shape="slide"):
    bags = make_bags(*SHAPES[shape], coords=shape == "slide")
    return training(milzoo.create_pooler(name, SHAPES[shape][1], 2), bags, precision)


def scattered_step(precision):
    """Ten slides of 3,200 tiles, with 200 sampled from each."""
    cells = [torch.randperm(3200)[:200] for _ in range(10)]
    coords = [torch.stack([cell // 64, cell % 64], 1) for cell in cells]
    bags = milzoo.Bags.from_list(torch.randn(10, 200, 512).unbind(), coords, pitch=1)
    return training(milzoo.create_pooler("sparseconvmil", 512, 2), bags, precision)


STEPS = {
    "gated-attention, 1 x 44 x 192": partial(whole_step, [44], 192, 128),
    "gated-attention, 10 x 44 x 192": partial(whole_step, [44] * 10, 192, 128),
    "gated-attention, 1 x 5,000 x 1,024": partial(whole_step, [5000], 1024, 512),
    "clam": partial(pooler_step, "clam"),
    "transmil": partial(pooler_step, "transmil"),
    "graph-cnn, small": partial(pooler_step, "graph-cnn", shape="small"),
    "sparseconvmil": partial(pooler_step, "sparseconvmil"),
    "sparseconvmil, 10 x 200": scattered_step,
}


@pytest.mark.benchmark(group="profiled steps")
@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("name", STEPS)
def test_profile(benchmark, name, precision):
    step = STEPS[name](precision)
    rounds = 2 if name == "transmil" else 10
    benchmark.pedantic(step, rounds=rounds, warmup_rounds=2)
    mean = benchmark.stats["mean"]
    with torch.profiler.profile() as profile:
        for _ in range(rounds):
            step()
    # The profiler slows the calls between operations, so shares are of the unprofiled step.
    spent = {each.key: each.self_cpu_time_total / 1e6 / rounds for each in profile.key_averages()}
    shares = pd.Series(spent) / mean
    is_product = shares.index.str.contains(PRODUCTS)
    print(f"\n{name}, {precision}: {1e3 * mean:.1f} ms, {shares[is_product].sum():.0%} in products")
    print(*(f"{key} {share:.0%}" for key, share in shares[~is_product].nlargest(4).items()))
    assert is_product.any()
