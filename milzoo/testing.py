"""The contract that every pooler must meet, as checks that explain their failures."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TypeAlias

import torch
from torch import Tensor

from milzoo.bags import Bags
from milzoo.options import parse_spec
from milzoo.pooler import CohortShape, NeedsClassesError, Pooled, Pooler, Targets
from milzoo.ported import probe
from milzoo.registry import create_pooler, pooler_class
from milzoo.tasks.survival import BINS
from milzoo.tracebacks import describe_error

_PITCH = 256.0


class ContractError(AssertionError):
    """A pooler broke the contract."""


@dataclass(frozen=True)
class Case:
    """A pooler and the kind of data to check it on."""

    spec: str
    in_features: int = 24
    num_classes: int = 2
    coords: bool = True
    task: str = "classification"
    _traits: dict[str, probe.ModelTraits] = field(default_factory=dict, init=False, compare=False)

    def pooler(self, training: bool = False) -> Pooler:
        """The pooler, nudged off its initial weights, which can hide a fault behind zeros."""
        torch.manual_seed(0)
        pooler = self._build()
        if any(map(torch.nn.parameter.is_lazy, pooler.parameters())):
            raise ContractError("It has lazy layers. Give each its size, from `in_features`.")
        with torch.no_grad():
            for parameter in pooler.parameters():
                parameter.add_(torch.randn_like(parameter), alpha=0.02)
        pooler.start_epoch(0)
        return pooler.train(training)

    def bags(self, *sizes: int) -> Bags:
        """Random bags whose tiles lie on one and the same small grid."""
        random = torch.Generator().manual_seed(1)
        features = [torch.randn(size, self.in_features, generator=random) for size in sizes]
        cells = [torch.randperm(64, generator=random)[:size] for size in sizes]
        coords = [_PITCH * torch.stack([cell % 8, cell // 8], dim=1) for cell in cells]
        return Bags.from_list(features, coords, _PITCH) if self.coords else Bags.from_list(features)

    def targets(self, bags: Bags, negative_class: int | None = None) -> Targets:
        labels = torch.arange(len(bags)) + 1
        if self.task == "classification":
            return Targets(labels % self.num_classes, bags, negative_class)
        return Targets(labels, bags, bag_loss=lambda z, truth: (z - truth[:, None]).square().sum())

    def obstacle(self) -> str | None:
        """Why the pooler does not apply to such data, in words that follow "it"."""
        with torch.random.fork_rng(devices=[]):
            pooler = self._build()
            if self.task not in pooler.tasks:
                return f"is defined for {' and '.join(pooler.tasks)}, and not for {self.task}"
            shape = CohortShape(30, self.coords, _PITCH if self.coords else None)
            if reason := pooler.obstacle(shape):
                return reason
            # Any other error is for the checks to report.
            with suppress(Exception):
                try:
                    bags = self.bags(7, 30, 12)
                    pooler.losses(pooler(bags), self.targets(bags))
                except NeedsClassesError:
                    return f"needs class labels for its own losses, and {self.task} has none"
        return None

    def _build(self) -> Pooler:
        with probe.reusing(self._traits):  # The checks build a model a dozen times.
            pooler = create_pooler(self.spec, self.in_features, self.num_classes)
        pooler.task = self.task
        return pooler


def check_shapes(case: Case) -> None:
    """The outputs have the declared shapes."""
    pooler, bags = case.pooler(), case.bags(7, 30, 12)
    pooled = pooler(bags)
    if not isinstance(pooled, Pooled):
        raise ContractError(f"forward returns a {type(pooled).__name__}, not a milzoo.Pooled.")
    tiles, classes = len(bags.features), case.num_classes
    expected: list[tuple[str, Tensor | None, list[tuple[int, ...]], str]] = [
        ("embedding", pooled.embedding, [(3, pooler.out_features)], "(bags, self.out_features)"),
        ("scores", pooled.scores, [(tiles,), (tiles, classes)], "(tiles,) or (tiles, classes)"),
        ("logits", pooled.logits, [(3, classes)], "(bags, classes)"),
    ]
    for name, tensor, shapes, meaning in expected:
        if tensor is not None:
            _require_shape(f"`{name}`", tensor, shapes, meaning)
    for name in pooler.tile_extras:
        _require_shape(f"the extra '{name}'", pooled.extras.get(name), [(tiles,)], "(tiles,)")
    for name, figure in pooler.diagnostics(pooled, bags).items():
        _require_shape(f"the diagnostic '{name}'", figure, [(3,)], "(bags,)")
    for name, loss in pooler.train().losses(pooler(bags), case.targets(bags)).items():
        _require_shape(f"the loss '{name}'", loss, [()], "a mean over the bags")


def check_repeatable(case: Case) -> None:
    """The same seed gives the same result, and evaluation is not random."""
    bags = case.bags(7, 30, 12)
    first, second = (case.pooler(training=True)(bags) for _ in range(2))
    _require_same(
        _outputs(first),
        _outputs(second),
        "Two runs from one seed differ. Draw random numbers from torch's default generator only.",
    )
    pooler = case.pooler()
    _require_same(
        _outputs(pooler(bags)),
        _outputs(pooler(bags)),
        "Evaluating the same bags twice gives two results. "
        "Use randomness, and update state, only `if self.training`.",
    )


def check_batch_independence(case: Case) -> None:
    """A bag alone gives what it gives in a batch."""
    pooler, bags = case.pooler(), case.bags(7, 30, 12)
    alone = zip(*(_outputs(pooler(bag)) for bag in bags), strict=True)
    _require_same(
        [torch.cat(parts) for parts in alone],
        _outputs(pooler(bags)),
        "Information leaks between the bags of a batch: a bag alone gives another result than "
        "beside others. Look for a mean, softmax or normalisation over all of `bags.features`, "
        "and use `milzoo.segment` there, or define `pool` for one bag.",
    )


def check_tile_order(case: Case) -> None:
    """The order of the tiles does not matter, unless the pooler says that it does."""
    pooler, bags = case.pooler(), case.bags(30)
    if pooler.order_dependent:
        return
    order = torch.randperm(30)
    coords = None if bags.coords is None else bags.coords[order]
    expected = pooler(bags)
    if expected.scores is not None:
        expected = replace(expected, scores=expected.scores[order])
    _require_same(
        _outputs(pooler(replace(bags, features=bags.features[order], coords=coords))),
        _outputs(expected),
        "The result changes when the tiles are reordered. If the method is meant to work so, "
        "set `order_dependent = True` on its class.",
    )


def check_gradients(case: Case) -> None:
    """A training step gives finite outputs and gradients, and leaves its input alone."""
    _train_step(case, case.bags(7, 30, 12), "ordinary bags")


def check_one_tile(case: Case) -> None:
    """Bags of one tile, or a few, work."""
    _train_step(case, case.bags(1), "a bag of one tile")
    _train_step(case, case.bags(4, 1, 2), "bags of 4, 1 and 2 tiles")


def check_repeated_tiles(case: Case) -> None:
    """Tiles may share their coordinates, or their features."""
    bags = case.bags(12, 5)
    if bags.coords is not None:
        _train_step(case, replace(bags, coords=0 * bags.coords), "tiles that share one position")
    _train_step(case, bags.with_features(bags.features[:1].repeat(17, 1)), "identical tiles")


Check: TypeAlias = Callable[[Case], None]

CHECKS: tuple[Check, ...] = (
    check_shapes,
    check_repeatable,
    check_batch_independence,
    check_tile_order,
    check_gradients,
    check_one_tile,
    check_repeated_tiles,
)


def cases(spec: str) -> list[Case]:
    """Two classes and three, with coordinates and without, as far as the pooler applies."""
    task = pooler_class(parse_spec(spec)[0]).tasks[0]
    widths = {"classification": (2, 3), "survival": (BINS,), "regression": (1,)}[task]
    every = [Case(spec, 24, n, coords, task) for n, coords in product(widths, (True, False))]
    return [case for case in every if not case.obstacle()] or every[:1]


def failures(*to_check: Case) -> dict[Check, str]:
    """What each failing check has to say. Empty if the pooler meets the contract."""
    found: dict[Check, str] = {}
    with torch.random.fork_rng(devices=[]):
        for check, case in product(CHECKS, to_check):
            try:
                check(case)
            except ContractError as error:
                found.setdefault(check, str(error))
            except Exception as error:
                found.setdefault(check, f"It raises {describe_error(error)}")
            if check_shapes in found:  # The other checks would only say the same less clearly.
                break
    return found


def check_pooler(spec: str) -> None:
    """Raise `ContractError` unless the pooler meets the contract. For use in a plugin's tests."""
    if found := failures(*cases(spec)):
        raise ContractError("\n".join(found.values()))


def _outputs(pooled: Pooled) -> list[Tensor]:
    return [out for out in (pooled.embedding, pooled.scores, pooled.logits) if out is not None]


def _require_shape(what: str, tensor: object, shapes: list[tuple[int, ...]], meaning: str) -> None:
    if not isinstance(tensor, Tensor):
        raise ContractError(f"There is no tensor for {what}, which must be {meaning}.")
    if tuple(tensor.shape) not in shapes:
        raise ContractError(
            f"The shape of {what} is {tuple(tensor.shape)} and must be {meaning}, here {shapes[0]}."
        )


def _require_same(actual: list[Tensor], expected: list[Tensor], otherwise: str) -> None:
    for one, other in zip(actual, expected, strict=True):
        if not torch.allclose(one, other, rtol=1e-3, atol=1e-4, equal_nan=True):
            raise ContractError(otherwise)


def _train_step(case: Case, bags: Bags, what: str) -> None:
    pooler = case.pooler(training=True)
    source = bags.features.clone().requires_grad_(not pooler.raw_features)
    bags = bags.with_features(source.clone())
    pooled = pooler(bags)
    if not torch.equal(bags.features, source):
        raise ContractError("The pooler changes `bags.features` in place. Work on a copy.")
    terms = _outputs(pooled)[:1] if pooled.logits is None else [pooled.logits]
    for negative_class in (None, 0):
        terms += pooler.losses(pooled, case.targets(bags, negative_class)).values()
    if not all(term.isfinite().all() for term in [*_outputs(pooled), *terms]):
        raise ContractError(f"An output or a loss is NaN or infinite on {what}.")
    loss = torch.stack([(term * torch.randn_like(term)).sum() for term in terms]).sum()
    if loss.requires_grad:
        loss.backward()
    if source.requires_grad and source.grad is None:
        raise ContractError(
            "No gradient reaches the tiles, so the embedder cannot learn. "
            "Look for detach(), no_grad() or a detour through NumPy."
        )
    gradients = [p.grad for p in (source, *pooler.parameters()) if p.grad is not None]
    if pooled.logits is not None and not pooled.logits.requires_grad:
        raise ContractError("No gradient reaches a weight from its logits, so it cannot learn.")
    if not all(gradient.isfinite().all() for gradient in gradients):
        raise ContractError(f"A gradient is NaN or infinite on {what}.")
