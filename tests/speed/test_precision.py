"""What `train.precision=auto` chooses on a CPU with bf16, and what that does to scores and time.

On a CPU without bf16 the products are emulated, so the scores hold and the times do not.
"""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import bench
from bench.experiment import Experiment
from milzoo.hardware import has_native_bf16

pytestmark = pytest.mark.usefixtures("no_report")

SLIDES = {
    **{"split.folds": 1, "split.test": 0.4, "split.repeats": 5},
    **{"train.epochs": 4, "train.batch_size": 1, "train.lr": 1e-3, "model.width": 512},
}


class WithBf16(bench.LocalExecutor):
    def has_native_bf16(self, runs, may_wait):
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
