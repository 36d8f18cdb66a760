"""What a score's name and value may be, and how a value or a filter is read from text.

Every transport reads text by these rules, so `"0.5"` is the same score as `0.5` wherever it is
given, and every stored value can be written in a filter.
"""

import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Annotated, Literal, NamedTuple, SupportsFloat

from pydantic import AfterValidator, BeforeValidator

from minutebook.domain import limits
from minutebook.domain.values import Name, Text

Value = bool | int | float | str
ValueKind = Literal["number", "boolean", "category"]

_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity|∞)", re.IGNORECASE)
_LIKE_A_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,_'/ ]*%?")
_FILTER = re.compile(r"([^<>=!]*)(?:(<=|>=|!=|==|=|<|>)([^<>=].*))?", re.DOTALL)
_BOOLEANS = {"true": True, "false": False}
_MINUS_SIGN = "\N{MINUS SIGN}"


class ScoreFilter(NamedTuple):
    name: str
    operator: str = ""
    """One of SQL's six comparisons. It is empty if any value will do."""
    value: Value = ""


def kind_of(value: Value) -> ValueKind:
    if isinstance(value, bool):
        return "boolean"
    return "category" if isinstance(value, str) else "number"


def parse_value(given: object) -> Value:
    """Raises `ValueError` for text that was meant as a number and is not one, such as `1,5`.

    Storing that as a category would silently leave it out of every mean.
    """
    if isinstance(given, bool):
        return given
    if isinstance(given, Real | Decimal):
        return _number(given)
    if not isinstance(given, str):
        raise ValueError("give a number, true, false or a category")
    text = _short_line(given)
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    signed = text.replace(_MINUS_SIGN, "-")
    if _NUMBER.fullmatch(signed):
        return _number(float(signed))
    if _NOT_FINITE.fullmatch(signed):
        raise ValueError("a number must be finite")
    if _LIKE_A_NUMBER.fullmatch(signed):
        raise ValueError("write a number with only digits and a decimal point, as in 1.5 or 1500")
    if "," in text or text[0] in "<>=":  # A URL separates its filters with commas.
        raise ValueError("a category cannot have a comma or begin with <, > or =; use the note")
    return text


def parse_name(given: str) -> str:
    name = _short_line(given)
    if not {*name}.isdisjoint("<>=!,"):
        raise ValueError("a score's name cannot have any of < > = ! or a comma")
    if _LIKE_A_NUMBER.fullmatch(name):
        raise ValueError("a score's name cannot be a number")
    return name


def parse_filter(typed: str) -> ScoreFilter:
    if not (found := _FILTER.fullmatch(typed)):
        raise ValueError("write a filter as NAME, NAME=VALUE, NAME!=VALUE, or as in NAME<=3")
    if not found[2]:
        return ScoreFilter(parse_name(found[1]))
    operator, value = found[2].replace("==", "="), parse_value(found[3])
    if operator not in ("=", "!=") and kind_of(value) != "number":
        raise ValueError(f"{operator} compares numbers; use = or != for any other value")
    return ScoreFilter(parse_name(found[1]), operator, value)


def _number(given: SupportsFloat) -> int | float:
    """A whole number becomes an `int`, so that 4 and 4.0 are stored alike."""
    most = limits.SCORE_MAGNITUDE
    with suppress(OverflowError):
        if abs(number := float(given)) <= most.value:  # This is false for NaN too.
            return int(number) if number.is_integer() else number
    raise ValueError(f"a number must be finite, and within ±{most.value:,} ({most.name})")


def _short_line(given: str) -> str:
    limits.SCORE_NAME_CHARS.check(len(given := given.strip()))
    if not given:
        raise ValueError("it cannot be empty")
    if any(unicodedata.category(it) in ("Cc", "Cs", "Zl", "Zp") for it in given):
        raise ValueError("it must be one line, with no control character")
    return unicodedata.normalize("NFC", " ".join(given.split()))


def _fits_note(note: str) -> str:
    limits.SCORE_NOTE_CHARS.check(len(note))
    return note


def _is_filter(typed: str) -> str:
    parse_filter(typed)
    return typed


ScoreName = Annotated[str, AfterValidator(parse_name)]
GivenValue = Annotated[Value, BeforeValidator(parse_value)]
Note = Annotated[Text, AfterValidator(_fits_note)]
TypedFilter = Annotated[Name, AfterValidator(_is_filter)]
