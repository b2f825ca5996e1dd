import torch

from milzoo.layers.mixture import GaussianMixture
from tests.milzoo.poolers.examples import assert_same_with_gradients, nudged
from tests.milzoo.poolers.plain import class_log_likelihoods


def test_the_mixture_equals_that_of_torch_distributions():
    torch.manual_seed(0)
    mixture, z = nudged(GaussianMixture(12, 3, 5), 1), torch.randn(9, 12).double().requires_grad_()
    ours, theirs = mixture(z).logsumexp(2), class_log_likelihoods(mixture, z)
    assert_same_with_gradients({"log_p": ours}, {"log_p": theirs}, [z, *mixture.parameters()])


def test_wide_features_keep_their_precision_under_autocast():
    torch.manual_seed(0)
    mixture, z = GaussianMixture(512, 2, 5), torch.randn(9, 512).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        ours = mixture(z).logsumexp(2)
    expected = class_log_likelihoods(mixture.double(), z.double())
    torch.testing.assert_close(ours.double(), expected, atol=1e-2, rtol=0)
