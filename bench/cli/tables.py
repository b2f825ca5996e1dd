"""Regenerate the papers' tables, with our results beside the published ones."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from bench.cli import BAD_INPUT, TRIALS_FAILED, options

if TYPE_CHECKING:
    from bench.papers.documents import Documents


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="TABLE",
        help="sparseconvmil-table-1, sparseconvmil-table-2, sparseconvmil-figure-2, flow-mil-h or "
        "classic (default: all)",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--no-run", action="store_true", help="write what the leaderboards have")
    mode.add_argument("--dry-run", action="store_true", help="count the missing trials, and stop")
    options.declare_set(parser, "change all suites' settings, which makes them not comparable")
    options.declare_out(parser)
    options.declare_executor(parser)


def execute(arguments: Namespace) -> int:
    from bench.output.terminal import say, show_table
    from bench.papers.documents import Documents

    documents = Documents(arguments.names, arguments.out, options.changes(arguments))
    status = 0 if arguments.no_run else _complete(documents, arguments)
    if not arguments.dry_run:
        for section in documents.write():
            say(f"\n{section.title}", "bold")
            show_table(section.table)
            for line in [*section.notes, *(f"To run: {command}" for command in section.commands)]:
                say(line)
        say(f"\nWritten to {documents.folder}.")
    return status


def _complete(documents: Documents, arguments: Namespace) -> int:
    """Say what is missing, then run it. One data set's fault does not hold up the others."""
    from bench.output.terminal import say
    from milzoo.errors import MissingDataError, counted

    with options.executor(arguments) as executor:
        gaps = list(documents.gaps(executor))
        absent, faulty = {}, {}
        for gap in gaps:
            suite = gap.runs.suite
            if isinstance(gap.obstacle, MissingDataError):
                absent[suite.name] = f"Its data is not in {suite.folder}."
            elif gap.obstacle:
                faulty[suite.name] = str(gap.obstacle)
            else:
                say(f"{suite.name}: {counted(gap.trials, 'trial')} missing.")
        for name, reason in (absent | faulty).items():
            say(f"{name}: not run. {reason}")
        say(f"{counted(sum(gap.trials for gap in gaps), 'trial')} to run.", "bold")
        runnable = [] if arguments.dry_run else [gap for gap in gaps if gap.keys]
        failed = sum(gap.runs.run(gap.keys, executor) for gap in runnable)
    return BAD_INPUT if faulty else TRIALS_FAILED if failed else 0
