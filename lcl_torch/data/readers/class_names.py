"""Words for classes that are given by number or by id, from a list of them that lies with the data."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lcl_torch.data.limits import MAX_SMALL_FILE_BYTES
from lcl_torch.data.readers.doubts import renamed
from lcl_torch.data.readers.files import children, load_json, text_lines
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Rows
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import class_key

_ID = re.compile(r"\d+|n\d{8}|/[mg]/\w+")  # a number, or an id of WordNet or Open Images
_LIST = re.compile(r".*(class|label|synset|words|names?|categor|map).*\.(txt|json|csv)|.*\.names", re.IGNORECASE)
IMAGENET_LIST = "LOC_synset_mapping.txt"  # may lie some folders above the images


def with_words(rows: Rows, request: Request) -> Rows:
    """Ids stay if a setting names one, or if no list has them all."""
    ids = [name for name in rows.tags.classes if _ID.fullmatch(name)]
    if not ids or 2 * len(ids) < len(rows.tags.classes) or rows.class_ids or request.named.intersection(ids):
        return rows
    for file in _lists(rows):
        with suppress(UserError, csv.Error):  # it is some other file, and will be listed as not read
            words = _words(file, ids)
            if words.keys() >= set(ids):
                uses = Counter(map(class_key, words.values()))  # ImageNet has two classes called crane
                words = {key: word if uses[class_key(word)] == 1 else f"{word} {key}" for key, word in words.items()}
                rows = renamed(rows, [[words.get(name, name)] for name in rows.tags.classes])
                return replace(rows, files=(*rows.files, file)).noting(f"The classes' names are from {file.name}.")
    return rows


def _lists(rows: Rows) -> Iterator[Path]:
    for folder in dict.fromkeys([*(file.parent for file in rows.files[:1]), rows.root]):
        files = (file for file in children(folder) if _LIST.fullmatch(file.name) and file not in rows.files[:5])
        yield from (file for file in files if file.is_file() and file.stat().st_size < MAX_SMALL_FILE_BYTES)
    yield from (file for folder in rows.root.parents[:4] if (file := folder / IMAGENET_LIST).is_file())


def _words(file: Path, ids: Sequence[str]) -> dict[str, str]:
    """From pairs of id and name in either order, or from names that are numbered by their place."""
    if file.suffix.lower() == ".json":
        content = load_json(file)
        entries = (
            content.items() if isinstance(content, dict) else enumerate(content if isinstance(content, list) else ())
        )
        pairs = [[str(key), str(value)] for key, value in entries if isinstance(value, str | int)]
    else:
        lines = list(filter(None, text_lines(file)))
        pairs = [line.split(maxsplit=1) for line in lines]
        if lines and file.suffix.lower() == ".csv":
            pairs = [row[:2] for row in csv.reader(lines, delimiter=max(",;\t", key=lines[0].count))]
        if file.suffix.lower() != ".csv" and not any(
            _ID.fullmatch(cell.rstrip(":,.")) for pair in pairs for cell in pair[:1]
        ):
            first = int(str(len(lines)) in ids and "0" not in ids)
            pairs = [[str(number), line] for number, line in enumerate(lines, first)]
    pairs = [[cell.strip() for cell in pair] for pair in pairs if len(pair) == 2]
    by_id = {(a.rstrip(":,.") if _ID.match(a) else b): (b if _ID.match(a) else a) for a, b in pairs}
    words = {key: word.partition(",")[0] for key, word in by_id.items() if word and not _ID.fullmatch(word)}
    # A list of images and their classes has the same shape, but gives many ids the same word.
    distinct = 10 * len(set(words.values())) > 7 * len(pairs) - 10
    return words if distinct and not any(re.search(r"\.\w{3,4}$", word) for word in words.values()) else {}
