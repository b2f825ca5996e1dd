"""Vary a pooler's options or the settings: a grid, or with --trials a search."""

from argparse import ArgumentParser, Namespace
from typing import Any

import bench
from bench.cli import TRIALS_FAILED, options


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--pooler", required=True, metavar="SPEC")
    parser.add_argument(
        "--param",
        required=True,
        action="extend",
        nargs="+",
        metavar="KEY[=VALUES]",
        help="h, k, downsampling, tiles, or any option or setting; VALUES is A,B,C or LOW..HIGH",
    )
    parser.add_argument(
        "--values", action="extend", nargs="+", metavar="V", help="the values of a single --param"
    )
    parser.add_argument(
        "--trials", type=options.count, metavar="N", help="search N candidates by TPE"
    )
    options.declare_experiment(parser)


def execute(arguments: Namespace) -> int:
    from bench.cli.results import show_result
    from milzoo.errors import InputError, about
    from milzoo.options import parse_value, split_list

    if arguments.values and (len(arguments.param) > 1 or "=" in arguments.param[0]):
        raise InputError("--values goes with one bare --param. Otherwise write --param KEY=A,B,C.")
    parameters: dict[str, list[Any] | None] = {}
    for key, _, written in (param.partition("=") for param in arguments.param):
        texts = split_list(",".join(arguments.values or [written]))
        if key in parameters:
            raise InputError(f"--param names {key} twice. List its values once: {key}=A,B,C.")
        parameters[key] = [parse_value(text) for text in texts] or None
    keywords = options.shared(arguments) | {"trials": arguments.trials}
    failed = 0
    with keywords["executor"]:
        for task, (suite, name) in options.boards(arguments).items():
            with about(task):
                result = bench.sweep(suite, arguments.pooler, parameters, name=name, **keywords)
            show_result(result)
            failed += result.failed
    return TRIALS_FAILED if failed else 0
