"""Camtrap DP: a table of media files, and a table of observations of single files or of whole events."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from lcl_torch.data.readers.files import child_named, has_headings, load_json, reading
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Collector, Rows
from lcl_torch.data.readers.sheets import heading_key, read_sheet
from lcl_torch.data.wording import counted
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import ABSENT, UNKNOWN

PACKAGE = "datapackage.json"
TABLES = ("media", "observations", "deployments")
BOX = ("bboxx", "bboxy", "bboxwidth", "bboxheight")  # in fractions of the image

Record = dict[str, str]  # a row's filled cells, by heading key


def _tables(path: Path) -> dict[str, Path]:
    home = path if path.is_dir() else path.parent
    tables = {name: file for name in TABLES if (file := child_named(home, f"{name}.csv"))}
    if (package := home / PACKAGE).is_file() and b'"observations"' in package.read_bytes():
        with reading(package, "a Camtrap DP package"):
            listed = {entry["name"]: home / str(entry.get("path")) for entry in load_json(package)["resources"]}
        tables |= {name: file for name, file in listed.items() if name in TABLES and file.is_file()}
    return tables


def recognises(path: Path) -> bool:
    if not (path.is_dir() or path.name.lower() in (PACKAGE, *(f"{name}.csv" for name in TABLES))):
        return False
    tables = _tables(path)
    return {"media", "observations"} <= tables.keys() and has_headings(tables["media"], b"mediaid")


def _records(file: Path, heading: str, request: Request) -> Iterator[Record]:
    sheet = read_sheet(file, [heading], request.encoding)
    keys = [heading_key(heading) for heading in sheet.headings]
    for cells in zip(*(map(column.values.__getitem__, column.codes) for column in sheet.columns), strict=True):
        yield {key: cell for key, cell in zip(keys, cells, strict=True) if cell not in ("", "NA")}


def _time(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def read(path: Path, request: Request) -> Rows:
    """A file's own observations count, and else those of its event. Each camera's location is a group."""
    tables, home = _tables(path), path if path.is_dir() else path.parent
    if not {"media", "observations"} <= tables.keys():
        raise UserError(
            f"{home} lacks Camtrap DP's media.csv or observations.csv: pass another data.path or data.format."
        )
    with reading(tables["media"], "a table of media"):
        media = {entry["mediaid"]: entry for entry in _records(tables["media"], "mediaid", request)}
    with reading(tables["observations"], "a table of observations"):
        observations = list(_records(tables["observations"], "observationtype", request))
        own = _by_file(observations)
        of_event = _by_event([entry for entry in observations if "mediaid" not in entry], media)
    deployments = _records(tables["deployments"], "deploymentid", request) if "deployments" in tables else ()
    places = {entry.get("deploymentid"): entry.get("locationid") or entry.get("locationname") for entry in deployments}

    found, skipped = Collector(), {}
    with reading(tables["observations"], "a table of observations"):
        for key, entry in media.items():
            name, deployment = entry.get("filepath", ""), entry.get("deploymentid", "")
            name = entry.get("filename", name) if "://" in name or not name else name
            if not entry.get("filemediatype", "image").startswith(("image", "video")):
                skipped[name] = "neither an image nor a video"
                continue
            seen = own.get(key) or of_event.get(key, [])
            sure = bool(seen) and all(_class_of(one) or one.get("observationtype") == "blank" for one in seen)
            row = found.image(name, rest=ABSENT if sure else UNKNOWN, group=places.get(deployment) or deployment)
            for one in filter(_class_of, seen):
                if all(edge in one for edge in BOX):
                    x, y, width, height = (float(one[edge].replace(",", ".")) for edge in BOX)
                    found.box(row, _class_of(one), (x, y, x + width, y + height))
                else:
                    found.tag(row, _class_of(one))
    borrowed = len(of_event.keys() - own.keys())
    note = f"The tags of {counted(borrowed, 'image')} are those of a whole event, so some may show nothing."
    files = [*tables.values(), home / PACKAGE]
    return found.rows("camtrap_dp", home, files, fractional=True, skipped=skipped, notes=[note] if borrowed else [])


def _class_of(observation: Record) -> str:
    """Empty for a blank, and for an animal that nobody has named."""
    kind = observation.get("observationtype", "")
    return observation.get("scientificname") or (kind if kind in ("human", "vehicle") else "")


def _by_file(observations: list[Record]) -> dict[str, list[Record]]:
    """`unclassified` says nothing, so it does not hide what is known of the event."""
    own = defaultdict(list)
    for entry in observations:
        if "mediaid" in entry and entry.get("observationtype") != "unclassified":
            own[entry["mediaid"]].append(entry)
    return own


def _by_event(events: list[Record], media: dict[str, Record]) -> dict[str, list[Record]]:
    """An event has the files of its deployment from its start to its end. Before version 1.0, those of its sequence."""
    timed, by_id, seen = defaultdict(list), defaultdict(list), defaultdict(list)
    for key, entry in media.items() if events else ():
        by_id[entry.get("sequenceid") or entry.get("eventid")].append(key)
        if "timestamp" in entry:
            timed[entry.get("deploymentid")].append((_time(entry["timestamp"]), key))
    for files in timed.values():
        files.sort()
    for event in events:
        keys = by_id.get(event.get("sequenceid") or event.get("eventid", ""), [])
        if not keys and {"eventstart", "eventend"} <= event.keys():
            files = timed[event.get("deploymentid")]
            first = bisect_left(files, _time(event["eventstart"]), key=lambda file: file[0])
            keys = [
                key for _, key in files[first : bisect_right(files, _time(event["eventend"]), key=lambda file: file[0])]
            ]
        for key in keys:
            seen[key].append(event)
    return seen
