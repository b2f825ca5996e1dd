"""Pointing to the line of a user's code that raised an error."""

import site
import sysconfig
import traceback
from pathlib import Path

from milzoo.errors import InputError

_OWN = [Path(__file__).parent.with_name(package) for package in ("milzoo", "bench")]


def is_installed(file: Path) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return any(file.is_relative_to(folder) for folder in folders)


def describe_error(error: BaseException) -> str:
    """The error, and then the last line of the user's files that it passed through.

    If it passed through none, as in an installed plugin, it is the last line outside torch.
    """
    places = [
        (Path(frame.filename), frame.lineno)
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<frozen")
        and not any(Path(frame.filename).is_relative_to(folder) for folder in _OWN)
    ]
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename:
        text = f"{type(error).__name__}: {error.msg}"
        places = [(Path(error.filename), error.lineno)]
    users = [place for place in places if not is_installed(place[0])]
    packages = [
        (file, line)
        for file, line in places
        if "site-packages" in file.parts and "torch" not in file.parts
    ]
    if not (found := users or packages):
        return text
    file, line = found[-1]
    return f"{text.rstrip(': ')} ({file}, line {line})"
