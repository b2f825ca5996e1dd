"""Importing users' poolers."""

import sys
import traceback
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path

from milzoo.errors import InputError
from milzoo.registry import list_poolers, pooler_class


def load_plugin(plugin: str | Path) -> list[str]:
    """Import a Python file or a module, and return the names of the poolers that it defines."""
    path = Path(plugin)
    module = _make_importable(path) if path.suffix == ".py" or path.is_file() else str(plugin)
    try:
        import_module(module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == path.resolve()]
        where = f" at line {lines[-1]}" if lines else ""
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"The plugin {plugin} failed to load{where}. {cause}") from error
    return [n for n in list_poolers() if f"{pooler_class(n).__module__}.".startswith(f"{module}.")]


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
