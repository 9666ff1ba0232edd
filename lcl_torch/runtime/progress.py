"""Progress bars and messages, on standard error."""

import sys

from tqdm import tqdm


def progress_bar(title: str, total: int, shown: bool, done: int = 0) -> tqdm:
    """A bar with the time left. It appears only for work that takes over a second."""
    return tqdm(
        desc=title,
        total=total,
        initial=done,
        disable=not shown,
        delay=1,
        smoothing=0.05,
        mininterval=0.2 if sys.stderr.isatty() else 20,  # a log file wants few lines
        maxinterval=60,
        bar_format="{desc:<24} {percentage:3.0f}%|{bar:20}| {n_fmt}/{total_fmt}, {elapsed} gone, {remaining} left",
    )


def say(text: str, shown: bool) -> None:
    if shown:
        tqdm.write(text, file=sys.stderr)
