"""People pass the report on, so it does not tell where their files lie."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

START = r"(?:[A-Za-z]:|~\w*|\.\.)?[\\/]"  # of a path from a drive, a home, a parent folder or the root
FOLDERS = re.compile(rf"""(?<![^\s'"(=]){START}[^'"\n,:]*[\\/]""")


def without_folders(text: str, root: Path) -> str:
    """A file's name, or a sentence, in which such paths keep only their last part."""
    if re.match(START, text):
        return f"…/{PureWindowsPath(text).name}"  # this class splits at both kinds of slash
    return FOLDERS.sub("…/", text.replace(str(root), root.name) if root.name else text)


def shared_settings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: shared_settings(own) for key, own in value.items()}
    return without_folders(value, Path()) if isinstance(value, str) and re.match(START, value) else value
