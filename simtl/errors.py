"""The one exception for mistakes that a user can fix."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class SimtlError(Exception):
    """One line that names the file, the cause and the fix."""


def attempt(action: Callable[[Item], Result], item: Item) -> Result | SimtlError:
    """The result, or what is wrong with the item."""
    try:
        return action(item)
    except SimtlError as error:
        return SimtlError(str(error))  # without its traceback, which keeps decoded audio alive


def some_of(names: Sequence[object], most: int = 5) -> str:
    """`a, b, c and 7 more`: enough of a long list to act on."""
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
