import pytest
import torch
from torch.nn import functional as F

from milzoo.layers.conv_pool import ConvPool


def plain(layer, images):
    return F.max_pool2d(F.relu(F.conv2d(images, layer.weight, layer.bias)), 2)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("count", "channels", "filters", "kernel", "height", "width"),
    [(5, 36, 48, 3, 12, 12), (1, 1, 5, 2, 8, 11), (2, 1, 5, 2, 3, 3)],
)
def test_values_and_gradients_are_torchs(layout, count, channels, filters, kernel, height, width):
    torch.manual_seed(0)
    layer = ConvPool(channels, filters, kernel)
    images = torch.randn(count, channels, height, width).to(memory_format=layout).requires_grad_()
    outputs = layer(images), plain(layer, images)
    assert torch.equal(*outputs)
    slopes, leaves = torch.randn(outputs[0].shape), [images, *layer.parameters()]
    gradients = (torch.autograd.grad(output, leaves, slopes) for output in outputs)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_a_tie_has_one_winner():
    layer, images = ConvPool(1, 5, 2), torch.ones(1, 1, 5, 5, requires_grad=True)
    torch.nn.init.ones_(layer.bias)
    outputs = layer(images), plain(layer, images)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), images) for each in outputs))


def test_a_diverged_filter_is_not_hidden():
    layer = ConvPool(1, 5, 2)
    layer.weight.data[3] = torch.nan
    lost = layer(torch.randn(2, 1, 5, 5)).isnan()
    assert lost[:, 3].all()
    assert lost.sum() == lost[:, 3].numel()


def test_it_follows_autocast():
    layer, images = ConvPool(1, 5, 2), torch.randn(2, 1, 5, 5)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(layer(images), plain(layer, images))
