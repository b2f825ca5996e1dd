"""The folder of surveys and stores, which many cohorts and processes may share.

    surveys/<folder>.json   what is known of each file in a feature folder
    surveys/<folder>.draft  the features that a first load has checked so far
    stores/<content>/       a store, its scratch copy while it is built, and who is using it
    problems/               lists of slides that were too long for an error
    claims/<owner>          the store that a cohort needed when it was last loaded

A store goes when no claim names it and no other process is using it.
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import xxhash
from filelock import BaseFileLock, FileLock, Timeout

from milzoo.data.draft import Draft
from milzoo.data.findings import Flaw
from milzoo.data.folder import SlideFiles
from milzoo.data.readers import read_slide
from milzoo.data.store import FeatureStore, Tiles
from milzoo.data.survey import Survey, survey
from milzoo.data.threads import map_slides
from milzoo.errors import InputError
from milzoo.files import write_file

VERSION = 1
"""Raise this when the same files would give another store."""

SURVEY_VERSION = 2
"""Raise this when they would give another survey."""

_in_use: dict[Path, BaseFileLock] = {}  # held until the process ends


def survey_files(cache: Path, root: Path, slides: Iterable[SlideFiles]) -> dict[str, Survey]:
    """Survey the `slides` of the folder `root`, reading only those that have changed."""
    with surveyed(cache, [(root, files) for files in slides]) as (surveys, _):
        return surveys


@contextmanager
def surveyed(
    cache: Path, slides: Sequence[tuple[Path, SlideFiles]]
) -> Iterator[tuple[dict[str, Survey], Draft | None]]:
    """Survey `slides`, each given with its folder, in the order in which a store would hold them.

    If most were never seen, no store is likely to hold them, so all are read into a draft, which
    lasts as long as the block. Otherwise only those that have changed are read, with no draft.
    """
    home = _made(cache / "surveys")
    paths = {root: home / f"{_key(str(root.resolve()))}.json" for root in {r for r, _ in slides}}
    with ExitStack() as stack:
        known, draft = {}, None
        for path in sorted(set(paths.values())):  # in one order, so that two loads cannot deadlock
            stack.enter_context(FileLock(path.with_suffix(".lock")))
            shutil.rmtree(path.with_suffix(".draft"), ignore_errors=True)  # left by a killed load
            known[path] = _read_surveys(path)
        listed = [(paths[root], files) for root, files in slides]
        if sum(files.name not in known[path] for path, files in listed) > len(listed) / 2:
            draft = Draft(min(known).with_suffix(".draft"))
            stack.callback(draft.discard)
        surveys = _survey(listed, known, draft)
        if draft is None:
            stack.close()  # other loads wait only if this one is about to make their store
        yield surveys, draft


def _read_surveys(path: Path) -> dict[str, Any]:
    """Each file's signature and survey, by its name."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _survey(
    slides: Sequence[tuple[Path, SlideFiles]],
    known: dict[Path, dict[str, Any]],
    draft: Draft | None,
) -> dict[str, Survey]:
    """Each slide comes with the file of surveys that it belongs in. `known` has their contents."""
    surveys, unread, changed = {}, [], set()
    for path, files in slides:
        signature = f"{SURVEY_VERSION} {files.signature}"
        if not draft and (kept := known[path].get(files.name)) and kept[0] == signature:
            surveys[files.id] = Survey(*kept[1])
        else:
            unread.append((path, files, signature))
    readers = [partial(read_slide, files) for _, files, _ in unread]
    size = sum(files.size() for _, files, _ in unread)
    try:
        with closing(map_slides(survey, readers, size, "Checking", "files")) as results:
            for (facts, arrays), (path, files, signature) in zip(results, unread, strict=True):
                surveys[files.id] = facts
                if facts.flaw != Flaw.UNREADABLE.name:  # the fault may be the network's, and pass
                    known[path][files.name] = signature, facts
                    changed.add(path)
                if draft and arrays:
                    draft.add(files.id, arrays)
    finally:  # after Ctrl-C, too
        for path in changed:
            write_file(path, json.dumps(known[path]))
    return surveys


def cached_store(
    cache: Path,
    owner: object,
    content: object,
    bags: Iterable[Tiles],
    pitch: float | None,
    features: Path | None = None,
) -> FeatureStore:
    """The store that `content` describes, built from `bags` if it is not there yet.

    Args:
        bags: Lazy, so that nothing is read when the store exists.
        owner: What stays the same when the cohort's files change. `None` if nothing does.
        features: See `FeatureStore.write`.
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
                FeatureStore.write(home / "scratch", bags, pitch, features)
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
