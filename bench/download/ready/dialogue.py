"""What the user is told and asked about ready-made features."""

import shlex
import sys

from rich.filesize import decimal

from bench.download.dialogue import LARGE, confirm
from bench.download.plan import free_space
from bench.download.ready.catalogue import installation
from bench.download.ready.install import Installation
from bench.output.terminal import say
from bench.protocol.suite import Suite
from milzoo.errors import InputError, MissingDataError


def download(job: Installation, ask_above: float = LARGE, dry_run: bool = False) -> bool:
    """State the size and the terms, then fetch. Returns whether the data is now in place."""
    source = job.source
    say(f"{source.title}: {decimal(source.size)}, into {job.home}.", "bold")
    say(f"Terms: {source.terms}")
    if job.is_fetched():
        say("All files are here already, unchanged.")
    else:
        kept = sum(path.lstat().st_size for path in job.scratch.rglob("*"))
        needed, free = max(0, source.disk - kept), free_space(job.scratch)
        say(f"Disk: about {decimal(needed)} needed, {decimal(free)} free.")
        if dry_run:
            return False
        if needed > free:
            raise InputError(
                f"The disk is {decimal(needed - free)} too small. Name a folder on another with "
                "--to, or set MILZOO_DATA."
            )
        if source.size > ask_above and not confirm(source.size):
            say("Nothing was fetched.")
            return False
        job.fetch()
    if not dry_run:
        job.link()
    return not dry_run


def offer(suite: Suite, data: str | None, server: str | None, yes: bool) -> None:
    """For a run without data: fetch it if the user agrees, or else name the command."""
    if yes or sys.stdin.isatty():
        say(f"There is no data in {suite.folder}.")
        if download(installation(suite, None, server), float("inf") if yes else 0):
            return
    flags = [*(["--to", data] if data else []), *(["--server", server] if server else [])]
    command = shlex.join([suite.arguments[1], "--ready", *flags])
    raise MissingDataError(
        f"There is no data in {suite.folder}. Add --yes to fetch ready-made features and labels, "
        f"or run:\n\n    python -m bench download {command}\n\n"
        "If the data is elsewhere, name its folder with --data."
    )
