"""What the user is told and asked before and after a download."""

import sys
from collections.abc import Mapping
from pathlib import Path

from rich.filesize import decimal

from bench.download.plan import DownloadPlan, free_space
from bench.download.remote import File, RemoteFiles
from bench.output.terminal import say
from milzoo.errors import InputError, counted

LARGE = 10 * 10**9  # bytes, above which the user is asked first


def show_plan(dataset: str, listing: RemoteFiles[File], plan: DownloadPlan, folder: Path) -> None:
    total = decimal(sum(file.size for file in listing.files))
    say(f"{dataset}: {counted(len(listing.files), 'file')}, {total}, into {folder}.", "bold")
    remarks = {
        "Embedded already": len(plan.embedded),
        "Here already": len(plan.present),
        "Cannot be fetched": len(listing.refused) + len(plan.blocked),
        "Listed with no checksum, so checked by size alone": sum(not f.md5 for f in plan.wanted),
    }
    for remark, number in remarks.items():
        if number:
            say(f"{remark}: {counted(number, 'file')}.")
    if plan.wanted:
        say(
            f"To fetch: {counted(len(plan.wanted), 'file')}, {decimal(plan.traffic)}. "
            f"Disk: {decimal(plan.disk)} needed, {decimal(_free(plan))} free."
        )


def get_consent(plan: DownloadPlan, yes: bool, advice: str) -> bool:
    """Whether to start. A disk that is too small is an error, which ends with `advice`."""
    if plan.wanted and plan.disk > _free(plan):
        raise InputError(f"The disk is {decimal(plan.disk - _free(plan))} too small. {advice}")
    return yes or plan.traffic <= LARGE or confirm(plan.traffic)


def confirm(size: int) -> bool:
    if not sys.stdin.isatty():
        raise InputError(f"This fetches {decimal(size)}. To go ahead, add --yes.")
    say(f"Fetch {decimal(size)}? [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def show_failures(failed: Mapping[str, str]) -> None:
    for name, fault in sorted(failed.items()):
        say(f"{name}: {fault.rstrip('.')}.", "red")


def _free(plan: DownloadPlan) -> int:
    return free_space(max(plan.wanted.items(), key=lambda item: item[0].size)[1])
