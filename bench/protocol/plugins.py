"""Importing users' poolers."""

import logging
import sys
from importlib import import_module, invalidate_caches, reload
from importlib.util import find_spec
from pathlib import Path

from bench.protocol.sources import edited_files
from milzoo.errors import InputError
from milzoo.registry import list_poolers, pooler_class
from milzoo.tracebacks import describe_error

log = logging.getLogger(__name__)

_added: dict[str, set[str]] = {}


def load_plugin(plugin: str | Path) -> list[str]:
    """Import a Python file or a module, again if it was edited, and return its poolers' names."""
    path = Path(plugin)
    name = _make_importable(path) if path.suffix == ".py" or path.is_file() else str(plugin)
    before = list_poolers()
    own = [n for n in before if pooler_class(n).__module__ == name]
    try:
        module = import_module(name)
        if any(edited_files(pooler_class(n)) == [Path(module.__file__ or "")] for n in own):
            reload(module)
    except Exception as error:
        raise InputError(f"The plugin {plugin} failed to load. {describe_error(error)}") from error
    added = _added.setdefault(name, set())
    added |= {*own, *set(list_poolers()).difference(before)}
    if not (names := [n for n in list_poolers() if n in added]):
        log.warning("The plugin %s calls neither register_pooler nor register_model.", plugin)
    return names


def _make_importable(file: Path) -> str:
    """Put a file's folder on the path, where workers and its own imports will find it too."""
    if not file.is_file():
        raise InputError(f"The plugin {file} does not exist.")
    if file.suffix != ".py" or "." in file.stem:
        raise InputError(f"Rename the plugin {file}: Python needs one dot in it, before 'py'.")
    file = file.resolve()
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    invalidate_caches()
    spec = find_spec(file.stem)
    if spec and (spec.origin is None or Path(spec.origin).resolve() != file):
        raise InputError(
            f"Rename the plugin {file}: a module called '{file.stem}' exists already "
            f"({spec.origin})."
        )
    return file.stem
