"""Where the time of a training step goes, on one thread in fp32."""

import pandas as pd
import pytest
import torch
from torch.nn import functional as F

import milzoo
from bench.entrants import Entrant
from bench.models import build_model
from bench.optimiser import Optimiser
from bench.settings import ModelSettings, TrainSettings
from tests.speed.test_poolers import SHAPES, make_bags, training

pytestmark = pytest.mark.usefixtures("one_thread")

PRODUCTS = "mm$|scaled_dot_product|convolution"


def whole_step(sizes, features, width):
    bags = milzoo.Bags.from_list([torch.randn(size, features).half() for size in sizes])
    model = build_model(Entrant.parse("gated-attention"), ModelSettings(width=width), features, 2)
    optimiser = Optimiser(model.parameters(), TrainSettings())

    def step():
        F.cross_entropy(model(bags)[0], torch.ones(len(sizes), dtype=torch.long)).backward()
        optimiser.step()

    return step


def pooler_step(name):
    return training(milzoo.create_pooler(name, 512, 2), make_bags(*SHAPES["slide"]))


def scattered_step():
    """Ten slides of 3,200 tiles, with 200 sampled from each."""
    cells = [torch.randperm(3200)[:200] for _ in range(10)]
    coords = [torch.stack([cell // 64, cell % 64], 1) for cell in cells]
    bags = milzoo.Bags.from_list(torch.randn(10, 200, 512).unbind(), coords, pitch=1)
    return training(milzoo.create_pooler("sparseconvmil", 512, 2), bags)


STEPS = {
    "gated-attention, 1 x 44 x 192": lambda: whole_step([44], 192, 128),
    "gated-attention, 10 x 44 x 192": lambda: whole_step([44] * 10, 192, 128),
    "gated-attention, 1 x 5,000 x 1,024": lambda: whole_step([5000], 1024, 512),
    "clam": lambda: pooler_step("clam"),
    "transmil": lambda: pooler_step("transmil"),
    "sparseconvmil": lambda: pooler_step("sparseconvmil"),
    "sparseconvmil, 10 x 200": scattered_step,
}


@pytest.mark.benchmark(group="profiled steps")
@pytest.mark.parametrize("name", STEPS)
def test_profile(benchmark, name):
    step = STEPS[name]()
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
    print(f"\n{name}: {1e3 * mean:.1f} ms, {shares[is_product].sum():.0%} in products. Next:")
    print(*(f"{key} {share:.0%}" for key, share in shares[~is_product].nlargest(4).items()))
    assert is_product.any()
