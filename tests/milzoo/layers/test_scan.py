import pytest
import torch

from milzoo.layers import scan
from tests.milzoo.poolers import plain_baselines
from tests.milzoo.poolers.examples import assert_same_with_gradients


@pytest.mark.parametrize("steps", [16, 21, 1000])
@pytest.mark.parametrize("sizes", [[1], [70], [16, 1, 4, 21, 23]])
def test_the_scan_equals_the_recurrence_across_blocks_and_sequences(monkeypatch, sizes, steps):
    monkeypatch.setattr(scan, "_CPU_BLOCK", steps * 3 * 5)
    torch.manual_seed(0)
    x, dt, b, c = (torch.rand(sum(sizes), n).double().requires_grad_() for n in (5, 5, 3, 3))
    a = (-0.3 * torch.rand(3, 5).double()).requires_grad_()
    first = torch.cat([torch.arange(size) == 0 for size in sizes])
    sequences = zip(*(each.split(sizes) for each in (x, dt, b, c)), strict=True)
    expected = torch.cat([plain_baselines.scan(*s[:2], a, *s[2:]) for s in sequences])
    actual = scan.selective_scan(x, dt, a, b, c, first)
    assert_same_with_gradients({"y": actual}, {"y": expected}, [x, dt, a, b, c])
