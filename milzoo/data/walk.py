"""The one way in which folders are searched: at any depth, through links, without hidden files."""

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from milzoo.errors import InputError

_FOLDERS_AS_FILES = (".zarr",)


def extension(name: str) -> str:
    """In lower case and without the dot."""
    return name.rpartition(".")[2].lower() if "." in name else ""


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of the visible subfolders and files. Both are empty if it does not exist."""
    folders, files = list[str](), list[str]()
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith("."):
                    is_folder = entry.is_dir() and not entry.name.endswith(_FOLDERS_AS_FILES)
                    (folders if is_folder else files).append(entry.name)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
    return sorted(folders), sorted(files)


def walk(
    root: Path, skip: Callable[[str], bool] = lambda name: False
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder from `root` down, with its files' names. `skip` takes a subfolder's name."""
    seen, waiting = set(), [root]
    while waiting:
        folder = waiting.pop()
        if (real := folder.resolve()) not in seen:  # links may form a loop
            seen.add(real)
            folders, files = list_folder(folder)
            yield folder, files
            waiting += [folder / n for n in reversed(folders) if n != "lost+found" and not skip(n)]


def find_files(root: Path, extensions: Collection[str]) -> list[Path]:
    """The files under `root` that have one of the `extensions`, sorted."""
    return sorted(
        folder / name
        for folder, names in walk(root)
        for name in names
        if extension(name) in extensions
    )
