import pytest
import torch
from torch.nn import functional as F

from milzoo.layers.dense import Dense, Standardise, feature_scale


@pytest.mark.parametrize("rate", [0.1, 0.25, 0.9])
def test_dense_is_linear_relu_dropout_forward_and_backward(rate):
    torch.manual_seed(0)
    layer, x = Dense(5, 33, rate), torch.randn(2001, 5, requires_grad=True)
    out, full = layer(x), F.linear(x, layer.weight, layer.bias).relu()
    assert (out[full > 0] == 0).float().mean().item() == pytest.approx(rate, abs=0.01)
    expected = full * (out > 0) / (1 - rate)
    torch.testing.assert_close(out, expected)
    inputs, push = [x, layer.weight, layer.bias], torch.randn_like(out)
    actual, wanted = (torch.autograd.grad(y, inputs, push) for y in (out, expected))
    torch.testing.assert_close(actual, wanted, rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(layer.eval()(x), full)


def test_a_constant_column_is_centred_and_not_blown_up():
    scale = Standardise(2)
    scale.fit(torch.tensor([1.0, 5.0]), torch.tensor([2.0, 0.0]))
    assert scale(torch.tensor([[5.0, 6.0]]).half()).tolist() == [[2.0, 0.5]]


def test_a_nearly_constant_feature_gets_a_typical_scale_in_any_unit():
    for unit in (1e-3, 1, 1e3):
        std = unit * torch.tensor([1e-4, 0.03, 0, 0.2, 1, 1, 1, 1, 3])
        torch.testing.assert_close(
            feature_scale(std), unit * torch.tensor([1, 1, 1, 0.2, 1, 1, 1, 1, 3])
        )
