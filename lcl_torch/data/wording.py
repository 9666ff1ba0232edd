"""Counts and lists of names, for messages."""

from collections.abc import Collection
from itertools import islice


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def list_setting(setting: str, names: Collection[str]) -> str:
    """A `data` setting that holds names, as it is typed in a shell."""
    items = (f"'{some([name])}'" if "," in name else some([name]) for name in names)
    return f'"data.{setting}=[{",".join(items)}]"'


def some(names: Collection[str], most: int = 5) -> str:
    """The first few names. They come from files, so nothing in them may steer the terminal."""
    shown = ", ".join(name[:120] for name in islice(names, most))
    shown = "".join(letter if letter.isprintable() else "?" for letter in shown)
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
