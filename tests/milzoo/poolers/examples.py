"""Seeded poolers and bags for the tests of poolers and layers."""

import torch

import milzoo
from milzoo.registry import is_built_in, pooler_class

WIDTH = 16
PITCH = 256
BUILT_IN = [
    name
    for name in milzoo.list_poolers()
    if is_built_in(pooler_class(name)) and not pooler_class(name).library
]


def nudged(module, spread=0.1):
    """The module in float64 and off its initial weights, whose zeros would hide faults."""
    with torch.no_grad():
        for parameter in module.double().parameters():
            parameter += spread * torch.randn_like(parameter)
    return module


def make_pooler(spec, classes=2):
    torch.manual_seed(0)
    return nudged(milzoo.create_pooler(spec, WIDTH, classes)).eval()


def make_bags(*sizes, side=10, coords=True, slides=1):
    """Float64 bags, each scattered over the same grid of `side` x `side` cells."""
    torch.manual_seed(1)
    cells = [torch.randperm(side**2)[:size] for size in sizes]
    return milzoo.Bags.from_list(
        [torch.randn(size, WIDTH, dtype=torch.float64) for size in sizes],
        [PITCH * torch.stack([cell % side, cell // side], 1) for cell in cells] if coords else None,
        PITCH if coords else None,
        [torch.randint(slides, (size,)) for size in sizes] if slides > 1 else None,
    )


def assert_same_with_gradients(actual, expected, inputs, **tolerance):
    """Two dicts of tensors agree, and so do the gradients of one random mixture of them."""
    torch.testing.assert_close(actual, expected, **tolerance)
    mixture = {name: torch.randn_like(value) for name, value in expected.items()}
    gradients = [
        torch.autograd.grad(
            sum((outputs[name] * weight).sum() for name, weight in mixture.items()),
            inputs,
            materialize_grads=True,
        )
        for outputs in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, **tolerance)
