"""Check that a pooler meets the contract, as a run does before it trains."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from bench.cli import TRIALS_FAILED, options

if TYPE_CHECKING:
    from milzoo.testing import Case


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("pooler", metavar="SPEC", help="a name, perhaps with options")
    options.declare_plugins(parser)
    parser.add_argument(
        "--task",
        choices=["classification", "survival", "regression"],
        help="default: the first that the pooler is defined for",
    )
    parser.add_argument("--classes", "--num-classes", type=int, metavar="N", help="default: 2")
    parser.add_argument(
        "--width", type=int, default=512, metavar="N", help="of the stored features (default: 512)"
    )
    parser.add_argument("--no-coords", action="store_true", help="for tiles without coordinates")


def execute(arguments: Namespace) -> int:
    from bench.output.terminal import say
    from bench.protocol.plugins import load_plugin
    from milzoo import InputError, testing
    from milzoo.ported.wrapper import PortedModel

    for plugin in arguments.plugin:
        load_plugin(plugin)
    case = _case(arguments)
    failures = testing.failures(case)
    if failures and (reason := case.obstacle()):
        raise InputError(f"'{case.spec}' is not applicable to {_data(case)}: it {reason}.")
    if testing.check_shapes not in failures and isinstance(pooler := case.pooler(), PortedModel):
        for part, finding in pooler.describe().items():
            say(f"{part + ':':14}{finding}")
    for check in [testing.check_shapes] if testing.check_shapes in failures else testing.CHECKS:
        if check in failures:
            say(f"FAIL  {check.__doc__}\n      {failures[check]}", "red")
        else:
            say(f"ok    {check.__doc__}")
    say(f"'{case.spec}' {'breaks' if failures else 'meets'} the contract on {_data(case)}.", "bold")
    if failures:
        return TRIALS_FAILED
    for other in _other_cases(case):
        if problem := _problem(other):
            say(f"On {_data(other)}, {problem}", "yellow")
    return _report_replay(case)


def _report_replay(case: "Case") -> int:
    from bench.output.terminal import say
    from bench.protocol.entrants import Entrant
    from bench.trials.rehearsal import replay_obstacle

    declared = case.pooler().replayable
    obstacle = replay_obstacle(Entrant.parse(case.spec), case.in_features)
    if obstacle and declared:
        say(f"FAIL  It declares `replayable`, but {obstacle}.", "red")
        return TRIALS_FAILED
    if obstacle:
        say(f"A GPU cannot replay its steps, and will run them as usual: {obstacle}.")
    elif declared:
        say("A GPU can replay its steps, as it declares.")
    else:
        say("A GPU could replay its steps, which is faster. To allow that, declare `replayable`.")
    return 0


def _case(arguments: Namespace) -> "Case":
    """The pooler as a run with default settings would build it."""
    from bench.protocol import limits
    from bench.protocol.entrants import Entrant, own_settings
    from bench.protocol.models import build_model
    from bench.protocol.settings import Settings
    from milzoo import InputError
    from milzoo.tasks import Classification, Regression, Survival, Task
    from milzoo.testing import Case

    entrant = Entrant.parse(arguments.pooler)
    classes = 2 if arguments.classes is None else arguments.classes
    kind = arguments.task or ("classification" if arguments.classes else entrant.cls.tasks[0])
    if arguments.classes and kind != "classification":
        raise InputError(f"--classes is for classification, and {kind} has none.")
    if not 2 <= classes <= limits.CLASSES:
        raise InputError(f"--classes must be from 2 to {limits.CLASSES:,}, not {classes}.")
    if not 1 <= arguments.width <= limits.FEATURES:
        raise InputError(f"--width must be from 1 to {limits.FEATURES:,}, not {arguments.width}.")
    if kind not in entrant.cls.tasks:
        raise InputError(f"'{entrant.name}' is defined for {' and '.join(entrant.cls.tasks)} only.")
    tasks: list[Task] = [
        Classification(classes=tuple(map(str, range(classes)))),
        Survival(),
        Regression(),
    ]
    task = next(task for task in tasks if task.kind == kind)
    limits.check_settings(settings := Settings().updated(own_settings(entrant.written)))
    width = build_model(entrant, settings.model, arguments.width, task).embedder.out_features
    return Case(entrant.spec, width, task.outputs, not arguments.no_coords, kind)


def _other_cases(case: "Case") -> list["Case"]:
    """Data that the verdict does not cover, for a first look."""
    from dataclasses import replace

    from milzoo.tasks import Regression, Survival

    tasks = [("classification", 3), *((t.kind, t.outputs) for t in (Survival(), Regression()))]
    others = [replace(case, task=kind, num_classes=outputs) for kind, outputs in tasks]
    return [other for other in [replace(case, coords=False), *others] if other != case]


def _problem(case: "Case") -> str | None:
    from milzoo import testing
    from milzoo.tracebacks import describe_error

    try:
        if reason := case.obstacle():
            return f"it is not applicable: it {reason}."
        testing.check_shapes(case)
    except testing.ContractError as error:
        return f"a run would refuse it. {error}"
    except Exception as error:
        return f"a run would refuse it. It raises {describe_error(error)}"
    return None


def _data(case: "Case") -> str:
    task = f"{case.num_classes} classes" if case.task == "classification" else case.task
    return task if case.coords else f"{task} without coordinates"
