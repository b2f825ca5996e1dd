"""The folder of surveys and stores, which many cohorts and processes may share.

    surveys/<folder>.json   what is known of each file in a feature folder
    stores/<content>/       a store, its scratch copy while it is built, and who is using it
    problems/               lists of slides that were too long for an error
    claims/<owner>          the store that a cohort needed when it was last loaded

A store goes when no claim names it and no other process is using it.
"""

import json
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from uuid import uuid4

import xxhash
from filelock import BaseFileLock, FileLock, Timeout

from milzoo.data.findings import Flaw
from milzoo.data.folder import SlideFiles
from milzoo.data.readers import read_slide
from milzoo.data.store import FeatureStore, Tiles
from milzoo.data.survey import Survey, survey
from milzoo.errors import InputError
from milzoo.files import write_file

VERSION = 1
"""Raise this when the same files would give another store."""

SURVEY_VERSION = 2
"""Raise this when they would give another survey."""

_in_use: dict[Path, BaseFileLock] = {}  # held until the process ends


def survey_files(cache: Path, root: Path, slides: Iterable[SlideFiles]) -> dict[str, Survey]:
    """Survey the `slides` of the folder `root`, reading only those that have changed."""
    path = _made(cache / "surveys") / f"{_key(str(root.resolve()))}.json"
    with FileLock(path.with_suffix(".lock")):
        try:
            known = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            known = {}
        surveys, fresh = {}, {}
        try:
            for files in slides:
                signature = f"{SURVEY_VERSION} {files.signature}"
                if (kept := known.get(files.name)) and kept[0] == signature:
                    surveys[files.id] = Survey(*kept[1])
                    continue
                surveys[files.id] = facts = survey(partial(read_slide, files))
                if facts.flaw != Flaw.UNREADABLE.name:  # the fault may be the network's, and pass
                    fresh[files.name] = signature, facts
        finally:  # after Ctrl-C, too
            if fresh:
                write_file(path, json.dumps(known | fresh))
    return surveys


def cached_store(
    cache: Path,
    owner: object,
    content: object,
    bags: Iterable[Tiles],
    pitch: float | None,
) -> FeatureStore:
    """The store that `content` describes, built from `bags` if it is not there yet.

    Args:
        bags: Lazy, so that nothing is read when the store exists.
        owner: What stays the same when the cohort's files change. `None` if nothing does.
    """
    cache = _made(cache).resolve()
    key = _key([VERSION, content, pitch])
    home = cache / "stores" / key
    with FileLock(cache / "claims.lock"):
        claim = cache / "claims" / (key if owner is None else _key(owner))
        if not claim.exists() or claim.read_text() != key:
            write_file(claim, key)
        if home not in _in_use or not home.exists():
            _in_use[home] = FileLock(_made(home) / f"{uuid4().hex}.user", thread_local=False)
            _in_use[home].acquire()
        _remove_stale(cache)
    with FileLock(home / "build.lock"):
        if not (home / "tiles").exists():
            shutil.rmtree(home / "scratch", ignore_errors=True)  # left by a killed build
            try:
                FeatureStore.write(home / "scratch", bags, pitch)
            except OSError as error:
                raise _unwritable(cache, error) from error
            (home / "scratch").rename(home / "tiles")
    return FeatureStore(home / "tiles")


def _remove_stale(cache: Path) -> None:
    claimed = {claim.read_text() for claim in (cache / "claims").glob("[!.]*")}
    for home in list((cache / "stores").glob("[!.]*")):
        if not _used_elsewhere(home) and home.name not in claimed:
            if mine := _in_use.pop(home, None):
                mine.release()
            # Renamed first, so that a kill cannot leave half a store under a valid name.
            shutil.rmtree(home.rename(home.with_name(f"old-{uuid4().hex}")), ignore_errors=True)


def _used_elsewhere(home: Path) -> bool:
    """Whether another process holds the store. Clears the marks of those that have ended."""
    mine = Path(_in_use[home].lock_file) if home in _in_use else None
    for user in set(home.glob("*.user")) - {mine or home}:
        try:
            with FileLock(user, timeout=0):
                pass
        except (Timeout, PermissionError):
            return True
        user.unlink(missing_ok=True)
    return False


def _made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from error
    return folder


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write the feature store in {folder}: {error.strerror}.")


def _key(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())
