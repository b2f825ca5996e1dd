"""Learning how a ported model works, by running a spare copy of it on made-up bags."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from milzoo.bags import Bags
from milzoo.errors import InputError
from milzoo.pooler import Targets
from milzoo.ported.inputs import Inputs
from milzoo.ported.outputs import Outputs, activation_of, tensors_in
from milzoo.tracebacks import describe_error

_PITCH = 256.0
_LARGE_BAG = 1031
_RANDOM_WEIGHTS = 16


@dataclass(frozen=True)
class ModelTraits:
    """
    Attributes:
        outputs: By the value of `model.training`, on which they may depend.
        fewest_tiles: The smallest bag that it runs on, likewise.
    """

    inputs: Inputs
    outputs: dict[bool, Outputs]
    fewest_tiles: dict[bool, int]


known_traits: ContextVar[dict[str, ModelTraits]] = ContextVar("known_traits")


@dataclass(frozen=True)
class Probe:
    """`forward` calls `model`, whose weights are destroyed."""

    model: nn.Module
    forward: Callable[..., Any]
    loss: Callable[[Any, Any, Targets], Tensor] | None
    in_features: int
    num_classes: int

    def run(self, needs_coords: bool) -> ModelTraits:
        inputs, tiles, evaluation = self._working_call(Inputs.of(self.forward, needs_coords))
        bag = made_up_bag(tiles, self.in_features)
        if "mask" in inputs.arguments:
            inputs = replace(inputs, real_tile=not self._true_is_padding(inputs, evaluation, bag))
        self.model.train()
        try:
            output = inputs.call(self.forward, bag)
        except Exception as error:
            raise InputError(
                f"It gets one bag at a time, and in training it raises {describe_error(error)}"
            ) from error
        if not (training := Outputs.find(output, tiles, self.num_classes)):
            raise InputError(f"In training, {_no_logits(output)}.")

        modes = [(True, training), (False, evaluation)]
        fewest = {mode: self._fewest_tiles(inputs, found, tiles, mode) for mode, found in modes}
        outputs = {
            mode: replace(found, activation=activation_of(self._samples(inputs, found, bag, mode)))
            for mode, found in modes
        }
        return ModelTraits(inputs, outputs, fewest)

    def _working_call(self, inputs: Inputs) -> tuple[Inputs, int, Outputs]:
        """The first way to call it that gives logits, and the size of the bag that it took."""
        # No other axis of an output is likely to have this size.
        small = next(n for n in (37, 41, 43) if n not in (self.in_features, self.num_classes))
        ask = (True, False) if "attention" in inputs.arguments else (False,)
        self.model.eval()
        problems, miscounted = {}, None
        for tiles in (small, _LARGE_BAG):
            for batched, attention in product((True, False), ask):
                variant = replace(inputs, batched=batched, attention=attention)
                try:
                    output = variant.call(self.forward, made_up_bag(tiles, self.in_features))
                except Exception as error:
                    problem = f"it raises {describe_error(error)}"
                else:
                    outputs = Outputs.find(output, tiles, self.num_classes)
                    if outputs and outputs.count in (1, self.num_classes):
                        return variant, tiles, outputs
                    if outputs and outputs.count % tiles:
                        miscounted = miscounted or (variant, tiles, outputs)
                    problem = _no_logits(output)
                problems[(1, tiles, self.in_features)[not batched :]] = problem
            if miscounted:
                return miscounted
        shapes = list(problems)[:2]
        if problems[shapes[0]] == problems[shapes[1]]:
            del shapes[1]
        lines = "".join(f"\n- On tiles of shape {shape}, {problems[shape]}" for shape in shapes)
        raise InputError(f"It fails on a made-up bag:{lines}")

    @torch.no_grad()
    def _fewest_tiles(self, inputs: Inputs, found: Outputs, enough: int, mode: bool) -> int:
        """A top-k, a BatchNorm or a standard deviation needs more than one tile."""

        def runs_on(size: int) -> bool:
            bag = made_up_bag(size, self.in_features)
            with suppress(Exception):
                output = inputs.call(self.forward, bag)
                if mode and self.loss:
                    self.loss(self.model, output, Targets(torch.tensor([0]), bag))
                logits = tensors_in(output)[found.logits]
                return logits.numel() == found.count and bool(logits.isfinite().all())
            return False

        self.model.train(mode)
        if runs_on(1) or not runs_on(enough):  # The contract reports a fault of the second kind.
            return 1
        return bisect_left(range(enough), True, lo=2, key=runs_on)

    @torch.no_grad()
    def _true_is_padding(self, inputs: Inputs, outputs: Outputs, bag: Bags) -> bool:
        """Whether the tiles that are true in its mask have no effect, and the others do."""
        mask = torch.arange(len(bag.features)) % 2 == 0

        def logits(moved: Tensor) -> Tensor:
            tiles = bag.features + 3 * moved[:, None] * bag.features.flip(0)
            output = inputs.call(self.forward, bag, tiles=tiles, mask=mask)
            return tensors_in(output)[outputs.logits]

        before = logits(mask & False)
        return torch.equal(logits(mask), before) and not torch.equal(logits(~mask), before)

    @torch.no_grad()
    def _samples(self, inputs: Inputs, found: Outputs, bag: Bags, mode: bool) -> Iterator[Tensor]:
        """Its outputs under large random weights. Logits then leave the range of probabilities."""
        random = torch.Generator().manual_seed(0)
        self.model.train(mode)
        for _ in range(_RANDOM_WEIGHTS):
            for parameter in self.model.parameters():
                if parameter.is_floating_point() and not nn.parameter.is_lazy(parameter):
                    fan_in = parameter[0].numel() if parameter.ndim > 1 else 1
                    parameter.normal_(0, 3 / fan_in**0.5, generator=random)
            for layer in self.model.modules():
                if isinstance(layer, nn.modules.batchnorm._NormBase):
                    layer.reset_running_stats()
            tiles = bag.features + 3 * torch.randn(self.in_features, generator=random)
            with suppress(Exception):
                values = tensors_in(inputs.call(self.forward, bag, tiles=tiles))[found.logits]
                if not values.isnan().any():
                    yield values


@contextmanager
def reusing(traits: dict[str, ModelTraits]) -> Iterator[None]:
    """Meanwhile, probe a model only if it is not in `traits` yet."""
    token = known_traits.set(traits)
    try:
        yield
    finally:
        known_traits.reset(token)


def made_up_bag(tiles: int, width: int) -> Bags:
    features = torch.randn(tiles, width, generator=torch.Generator().manual_seed(0))
    side, cells = int(tiles**0.5) + 1, torch.arange(tiles)
    coords = _PITCH * torch.stack([cells % side, cells // side], dim=1)
    return Bags.from_list([features], [coords], _PITCH)


def _no_logits(output: object) -> str:
    shapes = ", ".join(str(tuple(tensor.shape)) for tensor in tensors_in(output).values())
    returned = f"tensors of shape {shapes}" if shapes else f"a {type(output).__name__}"
    return f"it returns {returned}, where logits would be (1, classes)"
