import pytest
import torch

from milzoo.layers.flow import CouplingFlow
from tests.milzoo.poolers.examples import nudged


@pytest.fixture(params=[(8, 5), (7, 2), (2, 1)], ids=str)
def flow_and_input(request):
    torch.manual_seed(0)
    features, blocks = request.param
    return nudged(CouplingFlow(features, blocks, hidden=6), 0.5), torch.randn(4, features).double()


def test_the_inverse_undoes_the_flow(flow_and_input):
    flow, x = flow_and_input
    assert not torch.allclose(flow(x), x)
    torch.testing.assert_close(flow.inverse(flow(x)), x)


def test_the_log_determinant_equals_that_of_the_jacobian(flow_and_input):
    flow, x = flow_and_input
    jacobians = [torch.autograd.functional.jacobian(flow, row[None])[0, :, 0] for row in x]
    torch.testing.assert_close(flow.with_log_det(x), (flow(x), torch.stack(jacobians).logdet()))


def test_a_new_flow_changes_nothing():
    x = torch.randn(4, 8)
    assert torch.equal(CouplingFlow(8, blocks=3, hidden=4)(x), x)
