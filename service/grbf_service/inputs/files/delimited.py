"""CSV and its kin: finding the table in the text, and reading it block by block."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from grbf_service.errors import ServiceError
from grbf_service.inputs.files import numbers
from grbf_service.inputs.files.options import ReadOptions

HEAD_ROWS = 300
DELIMITERS = ",;\t|"
ROW_NAMES = "(row names)"

_STAMP = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}|\d:\d\d")


@dataclass
class Layout:
    delimiter: str
    quote: str
    names: list[str]
    skipped: int  # lines before the data
    decimal: str
    head: pd.DataFrame  # the first rows, as text
    notes: list[str] = field(default_factory=list)


def survey(text: str, options: ReadOptions) -> Layout:
    lines = text[: 1 << 20].split("\n")
    lines = (lines[:-1] if len(text) > 1 << 20 else lines)[:HEAD_ROWS]
    delimiter, quote = _dialect(lines, options)
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True)
    rows = []
    starts = []
    line = 0
    for cells in reader:
        if any(cell.strip() for cell in cells) and not (cells[0].startswith("#") and len(cells) == 1):
            rows.append([cell.strip() for cell in cells])
            starts.append(line)
        line = reader.line_num
    if not rows:
        raise ServiceError("it is empty")
    header, first = _find_table(rows, options)
    body, notes = rows[first:], []
    if not body:
        raise ServiceError("it has no rows of numbers")
    width = Counter(map(len, body)).most_common(1)[0][0]
    if header is None:
        names = [f"column {number + 1}" for number in range(width)]
        notes.append("it has no header, so the columns are numbered")
    else:
        names, reach = rows[header], max(map(_reach, body))
        if reach == _reach(names) + 1 and names[0] and (width > len(names) or not names[-1]) and _are_row_names(body):
            names = [ROW_NAMES, *names]
        if first > 1:
            notes.append(f"{first - 1} title or unit rows are left out")
    names = _distinct(names + [""] * (width - len(names)))
    head = pd.DataFrame([(row + [""] * len(names))[: len(names)] for row in body], columns=names, dtype=object)
    decimal = options.decimal or numbers.decimal_mark(itertools.chain.from_iterable(body), delimiter)
    return Layout(delimiter, quote, names, starts[first], decimal, head, notes)


def frames(blocks: Iterator[str], layout: Layout, as_text: list[str]) -> Iterator[pd.DataFrame]:
    """Each block's rows. A column is of numbers where pandas could read them all, and otherwise of text."""
    line, spare = layout.skipped, "(spare)"
    for place, text in enumerate(blocks):
        text = text.split("\n", layout.skipped)[-1] if place == 0 else text
        try:
            # A first row of the right width stops pandas from taking an over-long one for row names.
            frame = pd.read_csv(
                io.BytesIO((layout.delimiter * len(layout.names) + "\n" + text).encode()),
                sep=layout.delimiter,
                quotechar=layout.quote,
                decimal=layout.decimal,
                header=0,
                names=[*layout.names, spare],
                dtype=dict.fromkeys(as_text, "str"),
                keep_default_na=False,
                na_values={name: [""] if name in as_text else numbers.BLANKS for name in [*layout.names, spare]},
                skipinitialspace=True,
                low_memory=False,
                index_col=False,
            )
        except pd.errors.ParserError as error:
            found = re.search(r"(?:line|row) (\d+)", str(error))
            where = f"near line {line + int(found[1]) - 1}" if found else "a line"
            raise ServiceError(
                f"{where} has too many cells or an unclosed quote: mend it, or give --delimiter"
            ) from None
        if (is_long := frame.pop(spare).notna().to_numpy()).any():
            raise ServiceError(f"near line {line + is_long.argmax() + 1} a row has more cells than the header: mend it")
        line += text.count("\n")
        yield frame


def _dialect(lines: list[str], options: ReadOptions) -> tuple[str, str]:
    if options.delimiter:
        return options.delimiter, '"'
    if declared := re.fullmatch(r'"?sep=(.)"?\W*', lines[0]):
        return declared[1], '"'
    filled = [line for line in lines if line.strip()]
    sample = "\n".join(line[:2000] for line in filled[:1] + filled[len(filled) // 2 :][:20])
    present = [mark for mark in DELIMITERS if mark in sample] or [","]
    # Decimal commas are everywhere in such a file, but a semicolon or tab on every line is no accident.
    steady = [mark for mark in present if mark != "," and all(mark in line for line in sample.split("\n")[1:])]
    marks = steady or present
    if len(marks) == 1 and "'" not in sample:
        return marks[0], '"'
    import clevercsv  # only where there is a choice, since it is slow to load

    dialect = clevercsv.Sniffer().sniff(sample, delimiters=marks)
    quote = "'" if dialect and dialect.quotechar == "'" else '"'
    return (dialect and dialect.delimiter) or marks[0], quote


def _find_table(rows: list[list[str]], options: ReadOptions) -> tuple[int | None, int]:
    """The places of the header, if there is one, and of the first row of data."""
    typical = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
    asked = {options.label, options.time, options.key, "label", "time", "key", *options.ignore}

    def filled(row: list[str]) -> int:
        return sum(map(bool, row))

    def values(row: list[str]) -> int:
        return sum(numbers.is_number(cell) or bool(_STAMP.search(cell)) for cell in row)

    usual, header = max(map(filled, rows)), None
    usual_values = sorted(map(values, rows[len(rows) // 2 :]))[len(rows) // 4]
    for place, row in enumerate(rows):
        is_wide = len(row) >= typical - 1 and filled(row) > usual / 2 and not row[0].startswith("sep=")
        is_counting = [cell for cell in row if cell] in (
            [str(n + start) for n in range(filled(row))] for start in (0, 1)
        )
        if (
            header is None
            and is_wide
            and (asked & set(row) or values(row) < usual_values or (is_counting and usual > 2))
        ):
            header = place
        elif values(row) and (is_wide or header is not None):
            return header, place
        elif header is not None and asked & set(row) and not asked & set(rows[header]):
            header = place
    return header, len(rows)


def _reach(row: list[str]) -> int:
    return max(place for place, cell in enumerate(row, 1) if cell)


def _are_row_names(body: list[list[str]]) -> bool:
    """Whether the first column is the one that the header lacks, as R writes it, and not the last."""
    firsts = [row[0] for row in body]
    is_plain = all(cell.isdecimal() or not (numbers.is_number(cell) or _STAMP.search(cell)) for cell in firsts)
    return is_plain and len(set(firsts)) == len(firsts)


def _distinct(names: list[str]) -> list[str]:
    names = [unicodedata.normalize("NFC", name) for name in names]
    names = [" ".join(name.split()) or f"(unnamed {place + 1})" for place, name in enumerate(names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ServiceError(f"two columns are named {repeated[0]!r}: rename one")
    return names
