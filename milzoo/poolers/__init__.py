"""One file per method. The registry imports every module here."""

from typing import Annotated

from pydantic import Field

from milzoo.errors import InputError

Share = Annotated[float, Field(ge=0, lt=1)]
"""An option from 0 up to, but not including, 1."""


def check_heads(name: str, heads: int, width: int) -> None:
    if width % heads:
        raise InputError(
            f"{name}: {heads} heads do not divide a width of {width}. "
            f"Choose a number that does, as in {name}:heads=1."
        )
