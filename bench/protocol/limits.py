"""The largest input that is accepted. Each limit is far above real use, to catch mistakes."""

from torch import Tensor, nn

from bench.protocol.entrants import Entrant
from bench.protocol.models import build_model
from bench.protocol.settings import Settings
from milzoo.data.cohort import Cohort
from milzoo.errors import InputError
from milzoo.model import Model
from milzoo.registry import is_built_in

SETTINGS = {
    "split.repeats": 1_000,
    "split.folds": 10_000,
    "train.epochs": 100_000,
    "train.batch_size": 1_000_000,
    "train.threads": 1_024,
    "train.tiles": 10_000_000,
    "eval.tiles": 10_000_000,
    "model.width": 16_384,
    "model.hidden": 16_384,
    "model.head_width": 16_384,
}
SPLITS = 10_000
TRIALS = 100_000
BAGS = 1_000_000
TILES = 10_000_000
FEATURES = 1_000_000
CLASSES = 1_000
OPTION = 1_000_000
PARAMETERS = 250_000_000
TENSORS = 10_000


def check_settings(settings: Settings) -> None:
    flat = settings.flat()
    for key, limit in SETTINGS.items():
        for value in flat[key] if isinstance(flat[key], list) else [flat[key]]:
            _at_most(limit, value, f"The setting {key}")
    _at_most(SPLITS, settings.split.repeats * settings.split.folds, "split.repeats x split.folds")


def check_cohort(cohort: Cohort) -> None:
    sizes = cohort.store.sizes
    _at_most(BAGS, len(sizes), "The number of bags")
    _at_most(TILES, sizes.max(), f"The number of tiles in bag {cohort.bags[sizes.argmax()]}")
    _at_most(FEATURES, cohort.store.width, "The number of features of a tile")
    _at_most(CLASSES, cohort.task.outputs, "The number of classes")


def check_trials(count: int) -> None:
    _at_most(TRIALS, count, "The number of trials in one command")


def checked_model(entrant: Entrant, settings: Settings, cohort: Cohort) -> Model:
    """Build the model, and stop as soon as it is too large, before it runs out of memory."""
    if is_built_in(entrant.cls):  # A large number in a plugin may be no size, but a seed.
        for option, value in entrant.options.items():
            if isinstance(value, int):
                _at_most(OPTION, value, f"The option {option} of '{entrant.name}'")
    tensors = parameters = 0

    def count(module: nn.Module, name: str, parameter: Tensor) -> None:
        nonlocal tensors, parameters
        tensors += 1
        parameters += 0 if nn.parameter.is_lazy(parameter) else parameter.numel()
        if tensors > TENSORS or parameters > PARAMETERS:
            raise InputError(
                f"A model with '{entrant.label}' has more than {PARAMETERS:,} parameters or "
                f"{TENSORS:,} tensors, which is the limit. Lower its options or model.width."
            )

    with nn.modules.module.register_module_parameter_registration_hook(count):
        return build_model(entrant, settings.model, cohort.store.width, cohort.task)


def _at_most(limit: int, value: int, what: str) -> None:
    if value > limit:
        raise InputError(f"{what} is {value:,}, and the limit is {limit:,}.")
