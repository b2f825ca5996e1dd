"""The error for input that a user can mend, and the phrases its messages share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A file, name or setting is wrong. The message says which, why, and what to do."""


class MissingDataError(InputError):
    """A data set is not on this machine."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Start the message of an `InputError` with what it is about, such as one target of many."""
    try:
        yield
    except InputError as error:
        if subject:
            error.args = (f"{subject}: {error}",)
        raise


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, pointing to the nearest one that does."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=1):
        return InputError(f"Unknown {kind} '{name}'. Did you mean '{nearest[0]}'?")
    return InputError(f"Unknown {kind} '{name}'. Valid: {', '.join(names) or 'none'}.")


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few of `names`, and how many more there are."""
    every = [str(name) for name in names]
    more = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more


def first_line(message: object) -> str:
    """Of an error or another text that may run to many lines."""
    return str(message).strip().partition("\n")[0]


def counted(number: int, noun: str, plural: str = "") -> str:
    """`1 slide`, `1,890 slides`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
