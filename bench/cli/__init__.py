"""`python -m bench`. Each command's file has `declare(parser)` and `execute(arguments)`.

Those files import the harness inside `execute`, so that `--help` need not wait for torch.
"""

import argparse
import errno
import logging
import pkgutil
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

TRIALS_FAILED = 1
BAD_INPUT = 2
QUEUED = 3
INTERRUPTED = 130


class _Once(argparse.Action):
    """Stores a flag's value. By default, argparse lets a second one replace the first unseen."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, value: Any, flag: str | None = None
    ) -> None:
        given = vars(namespace).setdefault("_given", {})
        if given.setdefault(self.dest, value) != value:
            parser.error(f"{flag} is given twice, as {given[self.dest]} and as {value}")
        setattr(namespace, self.dest, value)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench", description="Compare multiple-instance poolers, fairly."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for _, name, _ in pkgutil.iter_modules(__path__):
        module = import_module(f"{__name__}.{name}")
        if not hasattr(module, "execute"):
            continue
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.register("action", None, _Once)
        command.set_defaults(execute=module.execute)
        module.declare(command)
    arguments = parser.parse_args(argv)

    from bench.executors.job_arrays import Detached
    from milzoo.errors import InputError

    logging.basicConfig(format="%(message)s")
    for package in ("bench", "milzoo"):
        logging.getLogger(package).setLevel(logging.INFO)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(arguments.execute(arguments))
    except (InputError, OSError, MemoryError) as error:
        print(f"Error: {str(error) or 'There is not enough memory.'}", file=sys.stderr)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            print("Free some space. The same command goes on from here.", file=sys.stderr)
        return BAD_INPUT
    except Detached as detached:
        print(detached, file=sys.stderr)
        return QUEUED
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, before)
