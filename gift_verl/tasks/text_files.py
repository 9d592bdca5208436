"""The rows of CSV, TSV and JSON files. Not through `datasets`, which makes 007 a number and 2024-01-02 a time."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import fsspec

from gift_verl.rows import Row
from gift_verl.tasks.names import numbered

NamesQuestion = Callable[[str], bool]  # whether a column of this name holds the question

_DELIMITERS = ",;\t|"
_LINES_TO_HEADER = 20
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


def _opened(path: Path) -> AbstractContextManager[TextIO]:
    compression = fsspec.utils.infer_compression(path.name)
    return fsspec.filesystem("file").open(str(path), "rt", compression=compression, encoding="utf-8-sig")


class Table:
    """A CSV or TSV file, whose cells stay text. Its header is the first line that names the question's column."""

    def __init__(self, path: Path, names_question: NamesQuestion) -> None:
        csv.field_size_limit(2**31 - 1)
        self.path = path
        with _opened(path) as file:
            lines = list(islice(file, _LINES_TO_HEADER))
        readings = [
            (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            for number, line in enumerate(lines)
            for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True)
        ]
        wide = [reading for reading in readings if sum(map(bool, reading[2])) > 1]
        named = [reading for reading in wide if any(map(names_question, reading[2]))]
        self._header_at, self.delimiter, self._header = (named or wide or readings or [(0, ",", [])])[0]
        if title := " ".join(filter(None, (line.strip(f"{_DELIMITERS} \n") for line in lines[: self._header_at]))):
            print(f"The header is on line {self._header_at + 1}. Not read: {title[:200]}")
        while self._header and not self._header[-1].strip():
            self._header.pop()
        # Many programs write TSV without quoting. A quote that opens one of their cells must not swallow later lines.
        self._row_a_line = (
            self.delimiter == "\t" and len({line.count("\t") for line in self._lines() if line.strip()}) == 1
        )

    def _lines(self) -> Iterator[str]:
        with _opened(self.path) as file:
            yield from islice(file, self._header_at, None)

    def _cells(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and cells."""
        if self._row_a_line:
            for number, line in enumerate(self._lines(), self._header_at + 1):
                cells = line.rstrip("\n").split("\t")
                yield number, list(map(_unquoted, cells)) if '"' in line else cells
            return
        reader = csv.reader(self._lines(), delimiter=self.delimiter, skipinitialspace=True, strict=True)
        number = self._header_at + 1
        try:
            for cells in reader:
                yield number, cells
                number = self._header_at + reader.line_num + 1
        except csv.Error:
            raise ValueError(
                f"A quote that opens a cell on line {number} of {self.path} does not close at the cell's end. Put the "
                'whole cell in quotes, and write each quote inside it as "".'
            ) from None

    def __iter__(self) -> Iterator[Row]:
        names, width = numbered(self._header), len(self._header)
        first_line_by_overhang: dict[bool, int] = {}  # empty cells past the header are harmless if every row has them
        for number, cells in self._cells():
            if not cells or cells[:width] == self._header:  # files that were joined repeat their header
                continue
            if any(cells):
                first_line_by_overhang.setdefault(len(cells) > width, number)
            if len(first_line_by_overhang) > 1 or "".join(cells[width:]).strip():
                raise ValueError(
                    f"Line {first_line_by_overhang[True]} of {self.path} has more cells than the header on line "
                    f"{self._header_at + 1}. Put quotes around a cell that holds {self.delimiter!r}."
                )
            yield dict(zip(names, cells, strict=False))


def _unquoted(cell: str) -> str:
    quoted = _QUOTED_CELL.fullmatch(cell.strip())
    return quoted[1].replace('""', '"') if quoted else cell


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) == len(pairs):
        return fields
    return dict(zip(numbered([name for name, _ in pairs]), (value for _, value in pairs), strict=True))


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def json_rows(path: Path, names_question: NamesQuestion) -> Iterator[Row]:
    """Yield the rows of the JSON or JSON Lines file at `path`. `names_question` tells columns from other keys."""
    with _opened(path) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
        start = list(islice(lines, 2))
        if len(start) == 2 and start[0][1].lstrip().startswith("{") and start[0][1].rstrip().endswith("}"):
            rows = (_decoded(line, path, number) for number, line in chain(start, lines))
        else:
            start.clear()
            file.seek(0)
            rows = (row for row in _document_rows(_decoded(file.read().rstrip() or "[]", path, 1), names_question))
        for row in rows:
            if not isinstance(row, dict):
                raise ValueError(f"{path} must hold JSON objects, one a line or in one list, not {row!r:.60}.")
            yield row


def _decoded(text: str, path: Path, first_line: int) -> object:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + text.rstrip().count("\n", 0, error.pos)
        raise ValueError(f"Line {line} of {path} is not valid JSON: {error.msg}.") from None


def _document_rows(document: object, names_question: NamesQuestion) -> list[object]:
    """A JSON document is a list of rows, an object of columns, an object that holds the rows, or one row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    kinds = set(map(type, values))
    if not any(map(names_question, document)):
        tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
        if len(tables) == 1:
            return tables[0]
        return values if kinds == {dict} else [document]
    if kinds == {dict}:  # as pandas writes a table
        keys = dict.fromkeys(key for column in values for key in column)
        return [{name: column.get(key) for name, column in document.items()} for key in keys]
    if kinds == {list} and len(set(map(len, values))) == 1:
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    return [document]
