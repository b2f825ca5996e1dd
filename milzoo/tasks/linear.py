"""A penalised linear model under any loss."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def fit_linear(
    x: NDArray[np.float64],
    loss: Callable[[Tensor], Tensor],
    penalty: float,
    weight: NDArray[np.float64],
    bias: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Minimise `loss(x @ weight + bias) + penalty * |weight|^2 / 2`, from the given start."""
    from scipy.optimize import minimize

    inputs = torch.from_numpy(x)

    @torch.enable_grad()
    def objective(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        parameters = torch.tensor(flat, requires_grad=True)
        w, b = parameters.split([weight.size, bias.size])
        value = loss(inputs @ w.view(weight.shape) + b) + penalty / 2 * (w @ w)
        return value.item(), torch.autograd.grad(value, parameters)[0].numpy()

    start = np.append(weight, bias)
    options = {"maxiter": 300, "gtol": 1e-4}
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x  # type: ignore[call-overload]
    return best[: weight.size].reshape(weight.shape), best[weight.size :]
