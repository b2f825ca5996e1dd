"""The options that several commands share."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.cli.cohort_flags import FLAGS, ONE_OR_SEVERAL, PATHS

if TYPE_CHECKING:
    from bench.executors.base import Executor
    from bench.executors.slurm import SlurmExecutor
    from bench.protocol.suite import Suite


def count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"'{text}' is not a whole number of 0 or more")
    return int(text)


# Each flag sets the argument of `SlurmExecutor` that has its name.
_SLURM: dict[str, dict[str, Any]] = {
    "partition": {"metavar": "NAME"},
    "account": {"metavar": "NAME"},
    "gpus": {"metavar": "[TYPE:]N", "help": "for each job (default: none)"},
    "cpus": {"metavar": "N", "type": count, "help": "for each job (default: 1, or 4 per GPU)"},
    "memory": {"metavar": "SIZE", "help": "for each job, as in 16G (default: 4G per CPU)"},
    "time": {
        "metavar": "MINUTES|H:MM:SS",
        "help": "a job that needs longer is requeued and goes on (default: 60)",
    },
    "sbatch": {
        "metavar": "KEY[=VALUE]",
        "action": "extend",
        "nargs": "+",
        "help": "other options of sbatch, as in qos=long",
    },
    "jobs": {"metavar": "N", "type": count, "help": "divide the work among N jobs"},
    "detach": {
        "action": "store_const",
        "const": True,
        "help": "submit and leave; the same command collects later",
    },
}


def declare_plugins(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE|MODULE",
        help="Python code that registers poolers; may be repeated",
    )


def declare_out(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="holds leaderboards/ and runs/"
    )


def declare_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")


def declare_executor(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        type=count,
        metavar="N",
        help="trials at a time (default: as many as fit); 0 uses this process",
    )
    declare_device(parser)
    declare_slurm(parser)


def declare_slurm(parser: ArgumentParser) -> None:
    cluster = parser.add_argument_group("cluster")
    cluster.add_argument(
        "--executor", choices=["local", "slurm"], default="local", help="where the work is done"
    )
    for key, declaration in _SLURM.items():
        cluster.add_argument(f"--{key}", **declaration)


def declare_flags(group: _ArgumentGroup, flags: dict[str, dict[str, Any]]) -> None:
    for key, declaration in flags.items():
        group.add_argument(f"--{key.replace('_', '-')}", **declaration)


def declare_set(parser: ArgumentParser, help: str) -> None:
    parser.add_argument(
        "--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE", help=help
    )


def changes(arguments: Namespace) -> dict[str, Any]:
    """What `--set` asks for."""
    from milzoo.errors import InputError
    from milzoo.options import parse_value

    pairs = [change.partition("=") for change in arguments.set]
    if bare := [key for key, equals, _ in pairs if not equals]:
        raise InputError(f"Write --set {bare[0]} as KEY=VALUE.")
    return {
        # A class or a column may be called `007` or `true`. Adapters convert their own values.
        key: value if re.fullmatch(r"data\.\w+", key) and value[:1] != "[" else parse_value(value)
        for key, _, value in pairs
    }


def declare_experiment(parser: ArgumentParser) -> None:
    declare_set(parser, "change settings, as in train.epochs=5")
    declare_plugins(parser)
    parser.add_argument("--name", help="the leaderboard's name, or a study's")
    declare_out(parser)
    declare_executor(parser)
    data = parser.add_argument_group("data: a suite, or your own features and labels")
    data.add_argument("--suite", metavar="NAME|FILE.toml", help="see `python -m bench list`")
    data.add_argument("--data", metavar="DIR", help="the suite's data folder")
    declare_flags(data, FLAGS)


def declare_same_encoder(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--encoder", metavar="NAME", help="the run's encoder, if the files call it something else"
    )


def suites(arguments: Namespace) -> list[Suite]:
    """One suite, or all of a group such as `demo`, with the changes that were asked for."""
    from bench.protocol.encoders import named_folder
    from bench.protocol.suite import Suite, members
    from milzoo.errors import InputError

    def located(text: str) -> str:
        name, folder = named_folder(text)
        return f"{name}{'=' * bool(name)}{Path(folder).expanduser().absolute()}"

    data = {key: value for key in FLAGS if (value := getattr(arguments, key)) is not None}
    if arguments.suite is not None:
        # A suite's relative paths start from its data folder, a flag's from the current one.
        for key in data.keys() & PATHS:
            several = key in ONE_OR_SEVERAL
            data[key] = list(map(located, data[key])) if several else Path(data[key]).absolute()
    for key in data.keys() & ONE_OR_SEVERAL:
        if len(data[key]) == 1 and not (key in PATHS and named_folder(data[key][0])[0]):
            (data[key],) = data[key]
    if arguments.suite is not None:
        found = [Suite.load(name, arguments.data) for name in members(arguments.suite)]
        found = [suite.updated({"data": data}) for suite in found]
    elif arguments.features and arguments.labels and arguments.data is None:
        found = [Suite.from_files(**data)]
    else:
        raise InputError("Give --suite (and perhaps --data), or --features and --labels.")
    return [suite.updated(changes(arguments)) for suite in found]


def boards(arguments: Namespace) -> dict[str, tuple[Suite, str | None]]:
    """Each board that a command writes, as `boards_of` gives it. A single one has no title."""
    from bench.study import boards_of

    found = suites(arguments)
    if len(found) == 1 and not found[0].targets():
        return {"": (found[0], arguments.name)}
    return boards_of(found, arguments.name)


def executor(arguments: Namespace) -> Executor:
    from bench.executors.workers import start_server

    trains_here = arguments.executor == "local" and not getattr(arguments, "dry_run", False)
    if trains_here and arguments.workers != 0:
        start_server()  # First, so that it imports torch while this process does.

    from bench.executors.local import LocalExecutor

    return slurm(arguments) or LocalExecutor(arguments.workers, arguments.device)


def slurm(arguments: Namespace) -> SlurmExecutor | None:
    """The cluster that `--executor slurm` asks for. Its `device` is that of its jobs."""
    from milzoo.errors import InputError

    given = {key: value for key in _SLURM if (value := getattr(arguments, key)) is not None}
    if arguments.executor == "local":
        if given:
            raise InputError(f"--{next(iter(given))} goes with --executor slurm.")
        return None

    from bench.executors.slurm import SlurmExecutor

    pairs = (option.partition("=") for option in given.get("sbatch", []))
    given["sbatch"] = {key: value if equals else True for key, equals, value in pairs}
    cluster = SlurmExecutor(**given, workers=getattr(arguments, "workers", None))
    if getattr(arguments, "device", "auto") not in ("auto", cluster.device):
        raise InputError("With --executor slurm, --gpus chooses the device. Leave out --device.")
    return cluster


def shared(arguments: Namespace) -> dict[str, Any]:
    """The keywords that `run`, `plan` and `sweep` have in common."""
    return {
        "plugins": arguments.plugin,
        "out": arguments.out,
        "executor": executor(arguments),
    }
