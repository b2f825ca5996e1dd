import pytest
import torch
from torch.testing import assert_close

from milzoo.layers import linear as module
from milzoo.layers.linear import linear


@pytest.fixture(params=[False, True], ids=["mkl", "onednn"])
def onednn(request, monkeypatch):
    if request.param and not torch.backends.mkldnn.is_available():
        pytest.skip("This torch has no oneDNN.")
    monkeypatch.setattr(module, "is_amd_with_avx512", lambda: request.param)
    return request.param


@pytest.mark.parametrize(
    ("x", "biased", "gain"),
    [
        (lambda: torch.randn(601, 300), True, 1.0),
        (lambda: torch.randn(601, 300), True, 4 / 3),
        (lambda: torch.randn(601, 600)[:, 300:], True, 1.0),
        (lambda: torch.randn(300, 601).T, True, 1.0),
        (lambda: torch.randn(3, 200, 300), False, 1.0),
    ],
    ids=["plain", "gain", "sliced", "transposed", "batched"],
)
def test_values_and_gradients_equal_the_formula_in_float64(onednn, x, biased, gain):
    torch.manual_seed(0)
    ours = [x(), torch.randn(257, 300), *([torch.randn(257)] if biased else [])]
    exact = [each.double().requires_grad_() for each in ours]
    ours = [each.requires_grad_() for each in ours]

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = linear(*ours, gain=gain)
    expected = gain * (exact[0] @ exact[1].T + sum(exact[2:]))
    slope = torch.randn_like(result)

    assert any(event.name == "aten::mkldnn_linear" for event in profile.events()) == onednn
    assert_close(
        (result, *torch.autograd.grad(result, ours, slope)),
        (expected, *torch.autograd.grad(expected, exact, slope.double())),
        check_dtype=False,
        rtol=1e-5,
        atol=5e-4,
    )


def test_autocast_still_lowers_the_precision(onednn):
    with torch.autocast("cpu", torch.bfloat16):
        assert linear(torch.randn(601, 300), torch.randn(257, 300)).dtype == torch.bfloat16


@pytest.mark.parametrize("frozen", ["weight", "bias"])
def test_one_parameter_may_be_frozen(onednn, frozen):
    layer, x = module.Linear(300, 257), torch.ones(601, 300)
    getattr(layer, frozen).requires_grad_(False)
    layer(x).sum().backward()
    (trained,) = (each for each in layer.parameters() if each.requires_grad)
    assert_close(trained.grad, torch.full_like(trained, 601))
