import pytest
import torch
from torch.nn import functional as F

from milzoo.embedders import create_embedder
from milzoo.errors import InputError


def nuclei(spec="nuclei", side=27):
    return create_embedder(spec, 3 * side**2, [512, 512], 0.25)


def test_it_has_the_published_size():
    assert sum(parameter.numel() for parameter in nuclei().parameters()) == 894_932


def test_values_and_gradients_are_those_of_the_network_as_it_is_printed():
    torch.manual_seed(0)
    embedder, rows = nuclei().eval().double(), torch.rand(50, 27 * 27 * 3).double() - 0.5
    x = rows.view(-1, 27, 27, 3).permute(0, 3, 1, 2).contiguous()
    for conv in embedder.convs:
        x = F.max_pool2d(F.relu(F.conv2d(x, conv.weight, conv.bias)), 2)
    x = x.permute(0, 2, 3, 1).flatten(1)
    for layer in embedder.layers:
        x = F.relu(F.linear(x, layer.weight, layer.bias))
    ours, weights = embedder(rows), list(embedder.parameters())
    torch.testing.assert_close(ours, x)
    gradients = (torch.autograd.grad(y.square().sum(), weights) for y in (ours, x))
    torch.testing.assert_close(*gradients)


def test_jitter_needs_a_margin():
    with pytest.raises(InputError, match=r"data\.margin"):
        nuclei("nuclei:jitter=3")
    assert nuclei("nuclei:jitter=3", side=45)(torch.rand(2, 3 * 45**2)).shape == (2, 512)
