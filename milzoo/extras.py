"""Optional libraries, which are imported only on use."""

import warnings
from importlib import import_module
from types import ModuleType

from milzoo.errors import InputError

_EXTRAS = {"torch_geometric": "pyg", "torchmil": "torchmil"}


def import_extra(module: str) -> ModuleType:
    """Import a module of an optional library, or say in one line why that is not possible."""
    library = module.partition(".")[0]
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return import_module(module)
    except Exception as error:  # A build for another torch raises OSError, among others.
        if isinstance(error, ModuleNotFoundError) and (error.name or "").split(".")[0] == library:
            command = f'pip install ".[{_EXTRAS[library]}]"'
            raise InputError(f"{library} is not installed. Install it with `{command}`.") from None
        from torch import __version__

        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise InputError(
            f"{library} is installed, but does not import under torch {__version__} ({cause})."
        ) from error
