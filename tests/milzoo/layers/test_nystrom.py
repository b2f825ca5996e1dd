import pytest
import torch

from milzoo.layers.nystrom import NystromAttention, pseudo_inverse
from tests.milzoo.poolers import plain


@pytest.mark.parametrize("length", [1, 8, 9, 64, 150])
def test_a_batch_equals_the_plain_formula_for_each_sequence(length):
    torch.manual_seed(0)
    layer = NystromAttention(12, heads=3, landmarks=8).double()
    x = torch.randn(2, length, 12).double() * torch.tensor([1, 5])[:, None, None]
    expected = torch.stack([plain.nystrom(layer, sequence) for sequence in x])
    torch.testing.assert_close(layer(x), expected)
    torch.testing.assert_close(layer(x, first_only=True), expected[:, :1])


def test_the_iteration_converges_to_the_pseudo_inverse():
    torch.manual_seed(0)
    a = torch.randn(3, 6, 6).double().softmax(2)
    torch.testing.assert_close(pseudo_inverse(a, iterations=20), torch.linalg.pinv(a))
