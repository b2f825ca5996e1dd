"""A few paths of a git repository at one commit. Git checks each file against that commit."""

import errno
import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from milzoo.errors import InputError, first_line
from milzoo.progress import track

URL = "https://github.com"
_BATCH = 500  # files. Git cannot resume a transfer, so a broken one loses no more than these.
_FETCH = ("fetch", "--quiet", "--no-tags", "--filter=blob:none")
_SETTINGS = (
    *("remote.origin.promisor=true", "fetch.negotiationAlgorithm=noop", "maintenance.auto=false"),
    *("core.autocrlf=false", "core.symlinks=false", f"core.hooksPath={os.devnull}"),
    *("http.lowSpeedLimit=1", "http.lowSpeedTime=120"),
)
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


@dataclass(frozen=True)
class GitFiles:
    """`paths` maps a file or folder of the repository to its place in the data folder."""

    repository: str
    commit: str
    paths: Mapping[str, str]

    def fetch(self, server: str | None, scratch: Path, into: Path) -> None:
        if not shutil.which("git"):
            raise InputError("This download needs git. Install it, and try again.")
        host = str(Path(server).absolute()) if server and Path(server).is_dir() else server or URL
        clone = scratch / self.commit
        clone.mkdir(parents=True, exist_ok=True)
        for lock in clone.glob(".git/*.lock"):  # left by a git that was killed
            lock.unlink()
        git = partial(_git, clone, f"{host.rstrip('/')}/{self.repository}")
        git("init", "--quiet")
        git(*_FETCH, "--depth=1", "origin", self.commit)
        listed = git("ls-tree", "-r", self.commit, *self.paths).splitlines()
        blobs = [line.split()[2] for line in listed]
        for number in track(range(len(blobs)), self.repository, len(blobs), unit="files"):
            if number % _BATCH == 0:  # git skips those that it has
                git(*_FETCH, "origin", *blobs[number : number + _BATCH])
        git("restore", f"--source={self.commit}", "--", *self.paths)
        for path, place in self.paths.items():
            (into / place).parent.mkdir(parents=True, exist_ok=True)
            (clone / path).rename(into / place)


def _git(clone: Path, url: str, *arguments: str) -> str:
    settings = [word for each in (f"remote.origin.url={url}", *_SETTINGS) for word in ("-c", each)]
    inherited = {k: v for k, v in os.environ.items() if k not in _OF_ANOTHER_REPOSITORY}
    done = subprocess.run(
        ["git", *settings, *arguments],
        cwd=clone,
        env=inherited | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if not done.returncode:
        return done.stdout
    for code in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(code) in done.stderr:
            raise OSError(code, os.strerror(code), str(clone))
    cause = first_line(done.stderr).removeprefix("fatal: ")
    raise InputError(
        f"Git could not fetch from {url} ({cause}). Check the network, or name a mirror with "
        "--server. The same command goes on from here."
    )
