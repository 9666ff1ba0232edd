"""The visible sheets of a workbook, as rows of text."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from lcl_torch.data.limits import MAX_FILE_BYTES
from lcl_torch.data.readers.files import check_size
from lcl_torch.errors import UserError

FREE_CELLS = 2_000_000  # a sheet may span this many cells however few are filled
SPARSEST = 20  # and past that, this many for each filled one
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')
_SPANNED = re.compile(rb'number-rows-spanned="(?!1")')


def visible_sheets(file: Path) -> dict[str, list[list[Any]]]:
    """Cells are still numbers, dates and errors. A cell that is merged downwards fills each of its rows."""
    from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

    if zipfile.is_zipfile(file):
        _check_archive(file)
    sheets: dict[str, list[list[Any]]] = {}
    try:
        with CalamineWorkbook.from_path(file) as book:
            for name in (sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible):
                sheet = book.get_sheet_by_name(name, load_merged_cells=True)
                sheets[name] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
                rows = sheets[name]
                with suppress(MergedCellsNotSupported):
                    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
                        for row in rows[top + 1 : bottom + 1] if rows and left < len(rows[0]) else ():
                            row[left] = rows[top][left]
    except CalamineError as error:
        raise ValueError(error) from error
    return sheets


def cell_text(cell: Any) -> str:
    """Workbooks hold every number as a float. An error is written as a spreadsheet shows it: #N/A."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(getattr(cell, "value", cell))


def _check_archive(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        check_size(file, sum(member.file_size for member in archive.infolist()), MAX_FILE_BYTES)
        for member in archive.infolist():
            with archive.open(member) as content:
                if member.filename == "content.xml" and any(map(_SPANNED.search, _blocks(content))):
                    raise UserError(f"{file} has merged cells, which are read only from .xlsx: save it as that.")
                if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename):
                    _refuse_stray_cell(file, content, member.file_size)


def _blocks(content: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: content.read(2**22), b"")


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _refuse_stray_cell(file: Path, content: IO[bytes], size: int) -> None:
    """The library holds a sheet as a full rectangle, so one cell in a far corner would take gigabytes."""
    stated = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', content.read(4096))
    if stated and _column_number(stated[1]) * int(stated[2]) <= max(FREE_CELLS, size):
        return
    content.seek(0)
    filled, lowest, rightmost = 0, (b"A", b"1"), (b"A", b"1")
    for cells in map(_FILLED_CELL.findall, _blocks(content)):
        filled += len(cells)
        lowest = max([lowest, *cells], key=lambda cell: int(cell[1]))
        rightmost = max([rightmost, *cells], key=lambda cell: (len(cell[0]), cell[0]))
    if _column_number(rightmost[0]) * int(lowest[1]) > max(FREE_CELLS, SPARSEST * filled):
        far = " and ".join(dict.fromkeys(b"".join(cell).decode() for cell in (lowest, rightmost)))
        raise UserError(f"{file} reaches to {far}, far past its other cells: delete what lies outside the table.")
