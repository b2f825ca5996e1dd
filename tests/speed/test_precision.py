"""What `train.precision=auto` chooses on a CPU with bf16, and what that does to scores and time.

On a CPU without bf16 the products are emulated, so the scores hold and the times do not.
"""

from contextlib import nullcontext
from itertools import count

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import bench
import milzoo
from bench.experiment import Experiment
from bench.protocol.entrants import Entrant
from bench.protocol.models import build_model
from bench.protocol.settings import Settings
from bench.training.batches import Loader
from bench.training.hardware import repeatable, resolve_precision
from bench.training.lanes import Lane
from bench.training.learner import Learner
from bench.training.loop import Trainer
from milzoo.data.load import cohort_from_arrays
from milzoo.hardware import has_native_bf16
from tests.speed.test_poolers import CPU

pytestmark = pytest.mark.usefixtures("no_report")

SLIDES = {
    **{"split.folds": 1, "split.test": 0.4, "split.repeats": 5},
    **{"train.epochs": 4, "train.batch_size": 1, "train.lr": 1e-3, "model.width": 512},
}


class WithBf16(bench.LocalExecutor):
    def has_native_bf16(self, device, runs, may_wait):
        return True


class EmulatedProducts(TorchDispatchMode):
    """As the hardware has them: bf16 in, sums in fp32, and one rounding at the end."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        is_product = operation.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm)
        if is_product and args[0].dtype == torch.bfloat16:
            return operation(*(each.float() for each in args), **kwargs or {}).bfloat16()
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("name", ["demo-context", "demo-witness", "tcga32"])
def test_small_bags_stay_in_fp32(real_data, tmp_path, name):
    suite = bench.Suite.load(name, real_data(name) if name == "tcga32" else None)
    auto, fp32 = (
        Experiment.prepare(suite.updated({"train.precision": each}), WithBf16(0, "cpu"), tmp_path)
        for each in ("auto", "fp32")
    )
    assert auto.fingerprint == fp32.fingerprint


def test_slide_size_bags(benchmark, slide_size, tmp_path):
    folder = slide_size(30)
    suite = bench.Suite.from_files(folder / "features", folder / "labels.csv").updated(SLIDES)

    def trials(precision):
        chosen = suite.updated({"train.precision": precision})
        executor = WithBf16(0, "cpu")
        result = bench.run(chosen, "gated-attention", out=tmp_path, executor=executor)
        return result.trials.query("pooler == 'gated-attention'").set_index("repeat")

    fp32 = trials("fp32")
    with nullcontext() if has_native_bf16("cpu") else EmulatedProducts():
        auto = benchmark.pedantic(trials, ("auto",))
    assert set(auto.key).isdisjoint(fp32.key)
    if has_native_bf16("cpu"):
        print(f"\nauto is {fp32.train_seconds.sum() / auto.train_seconds.sum():.2f} times as fast")
    for metric in ("auc", "cross_entropy"):
        ours, plain = auto[metric], fp32[metric]
        print(f"\n{metric}: fp32 {plain.mean():.4f} ± {plain.std():.4f}, auto {ours.mean():.4f}")
        print(f"The largest change in a trial is {(ours - plain).abs().max():.4f}")
        assert abs(ours.mean() - plain.mean()) <= plain.std()


@pytest.mark.skipif(not has_native_bf16("cpu"), reason="needs a CPU with bf16")
@pytest.mark.parametrize(("tiles", "batch", "width"), [(400, 1, 512), (100, 16, 128)])
@pytest.mark.parametrize("name", milzoo.list_poolers())
def test_the_smallest_steps_in_bf16(race, tmp_path, name, tiles, batch, width):
    """Just past the size at which `auto` turns to bf16. Batches differ from epoch to epoch."""
    random = np.random.default_rng(0)
    sizes = np.linspace(0.5 * tiles, 1.5 * tiles, 3 * batch, dtype=int)
    bags = [random.standard_normal((size, 1024), np.float32).astype("f2") for size in sizes]
    coords = [np.column_stack(np.divmod(np.arange(size), 16)) for size in sizes]
    cohort = cohort_from_arrays(bags, np.arange(len(bags)) % 2, tmp_path, coords=coords)
    plain = Settings().updated({"train.batch_size": batch, "model.width": width})
    auto = resolve_precision(plain, cohort.store, lambda: True)
    assert auto.train.precision == "bf16"

    def epochs(settings):
        model = build_model(Entrant.parse(name), settings.model, 1024, cohort.task)
        learner = Learner(model, cohort.task, settings.train, lane := Lane(CPU))
        trainer = Trainer(learner, cohort, Loader(cohort.store, lane), settings, seed=0)
        epoch = count()
        return lambda: trainer.train_epoch(np.arange(len(bags)), next(epoch))

    with repeatable(CPU, threads=1):
        race(epochs(auto), epochs(plain.updated({"train.precision": "fp32"})), rounds=8)
