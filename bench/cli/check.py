"""Check that a pooler meets the contract."""

from argparse import ArgumentParser, Namespace

from bench.cli import TRIALS_FAILED, options


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("pooler", metavar="SPEC", help="a name, perhaps with options")
    options.declare_plugins(parser)


def execute(arguments: Namespace) -> int:
    from bench.output.terminal import say
    from bench.protocol.entrants import Entrant
    from bench.protocol.plugins import load_plugin
    from milzoo import testing

    for plugin in arguments.plugin:
        load_plugin(plugin)
    spec = Entrant.parse(arguments.pooler).spec
    failures = testing.failures(*testing.cases(spec))
    for check in [testing.check_shapes] if testing.check_shapes in failures else testing.CHECKS:
        if check in failures:
            say(f"FAIL  {check.__doc__}\n      {failures[check]}", "red")
        else:
            say(f"ok    {check.__doc__}")
    say(f"'{spec}' {'breaks' if failures else 'meets'} the contract.", "bold")
    return TRIALS_FAILED if failures else 0
