"""Cells as numbers."""

import math
import re
import unicodedata
from collections.abc import Iterable

from grbf_service.errors import ServiceError

SWITCHES = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "yes": 1.0, "no": 0.0}
BLANKS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")

_UNIT = r"(?: ?%| ?°[CF]?| [A-Za-zμ°][A-Za-zμ°/0-9]{0,7})?"
_SIGNS = str.maketrans({"\u2212": "-", "\u2019": "'"})
_SHAPE = re.compile(rf"[-+(]?[$€£]? ?([.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?)(?<! ){_UNIT}(?: ?€)?[-)]?")


def _grammar(decimal: str, groups: str) -> re.Pattern[str]:
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{groups}' ]\d{{3}})+)"
    return re.compile(rf"{whole}(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).translate(_SIGNS).strip()


def digits_of(cell: str) -> str | None:
    """The digits and separators of a cell that is a number in some spelling, without its sign and unit."""
    match = _SHAPE.fullmatch(_plain(cell))
    return match[1] if match and any(grammar.fullmatch(match[1]) for grammar in _GRAMMARS.values()) else None


def is_number(cell: str) -> bool:
    return digits_of(cell) is not None or cell.strip().lower() in SWITCHES


def decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """The mark under which the cells are numbers. `1,234` and `1.234` fit both, so other cells must settle it."""
    votes, doubtful = {".": 0, ",": 0}, dict[str, str]()
    for digits in filter(None, map(digits_of, cells)):
        fits = [mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(digits)]
        if len(fits) == 1:
            votes[fits[0]] += 1
        else:
            doubtful |= {mark: digits for mark in votes if mark in digits}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if "," in doubtful and (delimiter != ";" or "." in doubtful):
        raise ServiceError(f"{doubtful[',']} may have a decimal comma or a thousands comma: say which with --decimal")
    return "," if "," in doubtful else "."


def parse(cell: str, decimal: str) -> float:
    """NaN for text, which is a missing value. A number spelled with the other mark is an error, not a gap."""
    digits = digits_of(cell)
    if digits is None:
        return SWITCHES.get(cell.strip().lower(), math.nan)
    if not _GRAMMARS[decimal].fullmatch(digits):
        raise ServiceError(
            f"{cell.strip()!r} does not have the decimal mark {decimal!r}: give the right one with --decimal"
        )
    value = float(re.sub(r"[,' ]" if decimal == "." else r"[.' ]", "", digits).replace(",", "."))
    return -value if _plain(cell)[0] in "-(" or _plain(cell)[-1] == "-" else value
