"""Which original an image file is, or is an exported copy of.

An export that has to encode an image anew writes the original's digest into the JPEG's comment. A perceptual hash
would not do: it takes a fixed camera's new pictures for its old ones.
"""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

COMMENT = b"lcl_torch copy of "
HEADER_BYTES = 128  # Pillow writes the comment right after the JFIF header


def copied_from(file: str | Path) -> str | None:
    """The original's digest, if an export encoded this file."""
    with suppress(OSError), Path(file).open("rb") as content:
        if found := re.search(COMMENT + b"([0-9a-f]{32})", content.read(HEADER_BYTES)):
            return found[1].decode()
    return None


def original_digest(file: Path) -> str:
    """For any file but an exported copy, this is its digest in `Images.digests`."""
    with file.open("rb") as content:
        return copied_from(file) or hashlib.file_digest(content, "sha256").hexdigest()[:32]
