from functools import partial

import pytest
import torch

from bench.protocol.settings import TrainSettings
from bench.training.optimiser import Optimiser

ORACLES = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
}


@pytest.mark.parametrize("name", ORACLES)
def test_steps_equal_torchs_own_also_when_a_parameter_sits_one_out(name):
    torch.manual_seed(0)
    ours = [torch.randn(40, requires_grad=True) for _ in range(2)]
    theirs = [parameter.detach().clone().requires_grad_() for parameter in ours]
    optimiser = Optimiser(ours, TrainSettings(optimiser=name, lr=0.05, weight_decay=0.1))
    oracle = ORACLES[name](theirs, lr=0.05, weight_decay=0.1)
    for step in range(5):
        for parameters in (ours, theirs):
            sum(p.sin().sum() for p in parameters[: 1 + step % 2]).backward()
        optimiser.step()
        oracle.step()
        oracle.zero_grad()
    torch.testing.assert_close(ours, theirs)
