"""Each check of the contract catches the fault that it is there for."""

import random

import pytest
import torch

import milzoo
from milzoo import Pooled, segment, testing
from milzoo.registry import pooler_class

FAULTS = {
    "must be \\(bags, self.out_features\\)": lambda x, bags: x.mean(0),
    "leaks between the bags": lambda x, bags: segment.mean(x - x.mean(0), bags),
    "tiles are reordered": lambda x, bags: x[bags.offsets[:-1]],
    "from one seed": lambda x, bags: segment.mean(x, bags) + random.random(),
    "twice gives two results": lambda x, bags: segment.mean(torch.dropout(x, 0.5, True), bags),
    "No gradient": lambda x, bags: segment.mean(x.detach(), bags),
    "in place": lambda x, bags: segment.mean(x.relu_(), bags),
    "NaN or infinite on a bag of one tile": lambda x, bags: (
        segment.sum(x, bags) / (bags.counts[:, None] - 1)
    ),
    "raises RuntimeError": lambda x, bags: torch.stack(
        [bag.features.topk(5, dim=0).values.mean(0) for bag in bags]
    ),
}


@pytest.mark.usefixtures("own_registry")
@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message):
    @milzoo.register_pooler("faulty")
    class Faulty(milzoo.Pooler):
        def forward(self, bags):
            return Pooled(FAULTS[message](bags.features, bags))

    with pytest.raises(testing.ContractError, match=message):
        testing.check_pooler("faulty")


@pytest.mark.usefixtures("own_registry")
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"losses": lambda _, pooled, __: {"l1": pooled.embedding.sum(1)}}, "the loss 'l1'"),
        ({"diagnostics": lambda _, pooled, __: {"d": pooled.embedding.sum()}}, "diagnostic 'd'"),
        ({"tile_extras": ("gone",)}, "no tensor for the extra 'gone'"),
    ],
)
def test_what_would_fail_in_every_trial_is_named(members, message):
    milzoo.register_pooler("faulty")(type("Faulty", (pooler_class("mean"),), members))
    with pytest.raises(testing.ContractError, match=message):
        testing.check_pooler("faulty")
