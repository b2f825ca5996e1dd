"""What a model's code does, as a hash.

A model is built from a fixed seed, takes two training steps on a few made-up bags, and its outputs,
losses and gradients are hashed. An edit that changes any of them changes the hash, wherever it is:
in the pooler, the embedder, a library or a file of constants. Comments and refactoring do not.

The work is done in float64 and rounded to six decimals, so that every machine gets the same hash.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from bench.protocol.entrants import Entrant
from bench.protocol.hashing import digest, named_files
from bench.protocol.models import build_embedder, build_pooler
from bench.protocol.settings import ModelSettings, Settings, TrainSettings
from bench.training import hardware
from bench.training.optimiser import Optimiser
from bench.training.step import step_losses
from milzoo.bags import Bags
from milzoo.data.cohort import Cohort
from milzoo.model import Model
from milzoo.options import parse_spec
from milzoo.pooler import NeedsClassesError, Pooler
from milzoo.tasks import Task

_SIZES = (3, 17, 60)
_LENGTH = 12


def shared_identity(settings: Settings, cohort: Cohort) -> str:
    """Of the embedder, the head, the task's loss and the optimiser."""
    width = cohort.store.width

    def behave() -> list[Tensor]:
        embedder = build_embedder(settings.model, width)
        # From nearly constant features to widely spread ones. A mean of 128 also suits pixels.
        mean, std = torch.full([width], 128.0), torch.logspace(-4, 1.5, width)
        embedder.fit_scale(mean, std)
        bags = made_up_bags(width, (1, 2), None)
        model = Model(embedder, _Sum(embedder.out_features, cohort.task.outputs), head_width)
        return _train(model, bags.with_features(mean + std * bags.features), cohort)

    head_width = settings.model.head_width
    files = named_files(parse_spec(settings.model.embedder)[1])
    optimiser = _observe(lambda: _optimise(settings.train.optimiser))
    return digest(_observe(behave), optimiser, files)[:_LENGTH]


def pooler_identity(entrant: Entrant, width: int, cohort: Cohort) -> str:
    """Of a pooler that gets tiles of this width. Raises `NeedsClassesError` if it does."""
    spacing = None if cohort.store.coords is None else cohort.store.pitch or 0

    def behave() -> list[Tensor]:
        embedder = build_embedder(ModelSettings(), width, raw=True)
        model = Model(embedder, build_pooler(entrant, width, cohort.task))
        return _train(model, made_up_bags(width, _SIZES, spacing), cohort)

    return digest(_observe(behave), entrant.source, named_files(entrant.options))[:_LENGTH]


def made_up_bags(width: int, sizes: Sequence[int], pitch: float | None) -> Bags:
    """The same bags on every machine. A pitch of 0 gives coordinates that lie on no grid."""
    random, dtype = np.random.default_rng(0), torch.get_default_dtype()
    features = [torch.tensor(random.uniform(-2, 2, (size, width)), dtype=dtype) for size in sizes]
    if pitch is None:
        return Bags.from_list(features)
    cells = [np.stack(np.divmod(random.permutation(100)[:size], 10), axis=1) for size in sizes]
    return Bags.from_list(features, [cell * (pitch or 7) for cell in cells], pitch or None)


def projection(tensor: Tensor) -> float:
    """One number that moves with any value of `tensor`, on a scale that suits large and small."""
    values = tensor.detach().flatten().double().nan_to_num(1, 2, 3)
    weights = torch.arange(len(values), dtype=torch.float64).cos() + 0.5
    return math.asinh(values @ weights / math.sqrt(len(values) or 1))


class PortableDropout(TorchFunctionMode):
    """Draws dropout's masks with `rand`. Torch's own come from a library that only x86 has."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.dropout and kwargs["training"] and kwargs["p"] < 1:
            return args[0] * (torch.rand(args[0].shape) >= kwargs["p"]) / (1 - kwargs["p"])
        return func(*args, **kwargs)


class _Sum(Pooler):
    def pool(self, tiles: Tensor) -> Tensor:
        return tiles.sum(0)


def _observe(behave: Callable[[], list[Tensor]]) -> list[float] | str:
    """Code that cannot work in float64 is observed in float32, to fewer decimals."""
    for dtype, decimals in [(torch.float64, 6), (torch.float32, 3)]:
        try:
            with _fixed_start(dtype):
                return [round(projection(tensor), decimals) + 0.0 for tensor in behave()]
        except NeedsClassesError:
            raise
        except Exception as error:  # The contract or the trial itself will say more.
            failure = type(error).__name__
    return failure


@contextmanager
def _fixed_start(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with hardware.repeatable(torch.device("cpu"), 1), torch.enable_grad(), PortableDropout():
            torch.default_generator.manual_seed(0)
            yield
    finally:
        torch.set_default_dtype(before)


def _train(model: Model, bags: Bags, cohort: Cohort) -> list[Tensor]:
    """The losses and the gradient's size in each of two epochs, and then the outputs."""
    task = cohort.task.fit(cohort.labels)
    first_of_each_stratum = np.unique(task.strata(cohort.labels), return_index=True)[1]
    labels = cohort.labels[np.resize(first_of_each_stratum, len(bags))]
    seen: list[Tensor] = []
    for epoch in range(2):
        model.train().zero_grad()
        model.pooler.start_epoch(epoch)
        losses = step_losses(model, task, bags, torch.from_numpy(task.encode(labels)))
        losses[1].backward()
        with torch.no_grad():
            moved = [(p, p.grad) for p in model.parameters() if p.grad is not None]
            size = torch.stack([gradient.norm() for _, gradient in moved]).norm()
            for parameter, gradient in moved:
                parameter.sub_(0.1 * gradient / (size + 1))
            model.pooler.after_step()
        seen += [*losses, size]
    return seen + _evaluate(model, task, bags)


def _evaluate(model: Model, task: Task, bags: Bags) -> list[Tensor]:
    """Of the batch, and of one bag alone, which often takes a path of its own."""
    features = bags.features.clone().requires_grad_(not model.embedder.takes_pixels)
    logits, pooled, embedded = model.eval()(bags.with_features(features))
    seen = [logits, pooled.scores, *model.pooler.diagnostics(pooled, embedded).values()]
    if features.requires_grad:  # A pooler with no weights of its own shows its gradient only here.
        seen += torch.autograd.grad(logits.square().sum(), features, allow_unused=True)
    with torch.no_grad():
        seen += [
            model(list(bags)[1])[0],
            torch.from_numpy(task.predict(logits.numpy(force=True)))[:, 0],
        ]
    return [tensor for tensor in seen if tensor is not None]


def _optimise(name: str) -> list[Tensor]:
    weights = torch.linspace(-1, 2, 4, requires_grad=True)
    optimiser = Optimiser([weights], TrainSettings.model_validate({"optimiser": name, "lr": 0.1}))
    for _ in range(3):
        weights.pow(3).sum().backward()
        optimiser.step()
    return [weights]
