"""How typed text becomes a score's value, its name or a filter."""

from decimal import Decimal

import pytest

from minutebook.domain.scores.values import parse_filter, parse_name, parse_value


@pytest.mark.parametrize(
    ("given", "value"),
    [
        *(("4", 4), ("4.0", 4), (4.0, 4), (" +4 ", 4), ("-0", 0), ("1e3", 1000)),
        *(("-1.5", -1.5), ("\N{MINUS SIGN}1.5", -1.5), (".5", 0.5), (Decimal("0.25"), 0.25)),
        *(("true", True), ("True", True), ("FALSE", False), (False, False), (1, 1)),
        *(("good", "good"), ("no", "no"), ("needs  work", "needs work"), ("2nd", "2nd")),
        *(("tre\u0300s bien", "très bien"), ("👍", "👍"), ("B-", "B-")),
    ],
)
def test_a_value_is_what_it_spells(given, value):
    parsed = parse_value(given)
    assert (type(parsed), parsed) == (type(value), value)


@pytest.mark.parametrize(
    "given",
    [
        *("1,5", "-0,5", "1,000", "1 000", "1_000", "80%", "4/5", "1.2.3", "٣", "good, mostly"),
        *("nan", "NaN", "-inf", "Infinity", "1e999", float("nan"), float("inf"), 10**400, 1e16),
        *("", "  ", "a\nb", "\x1b[31m", "\ud800", "<3", None, [1]),
    ],
    ids=lambda it: ascii(it)[:12],
)
def test_a_value_that_would_be_misread_is_refused(given):
    with pytest.raises(ValueError, match=r"number|categor|empty|one line"):
        parse_value(given)


@pytest.mark.parametrize("given", ["", "4", "0.5", "a=b", "a<b", "good!", "a,b"])
def test_a_name_that_no_filter_could_hold_is_refused(given):
    with pytest.raises(ValueError, match="cannot"):
        parse_name(given)


@pytest.mark.parametrize(
    ("typed", "parts"),
    [
        ("quality", ("quality", "", "")),
        ("answer quality <= -1.5", ("answer quality", "<=", -1.5)),
        ("safe==True", ("safe", "=", True)),
        ("verdict!=a=b", ("verdict", "!=", "a=b")),
    ],
)
def test_a_filter_is_a_name_an_operator_and_a_value(typed, parts):
    assert parse_filter(typed) == parts


@pytest.mark.parametrize(
    "typed", ["", "=3", "a=", "a=<3", "a=>3", "a!", "a<good", "a>true", "a<1,5"]
)
def test_a_filter_that_cannot_be_read_is_refused(typed):
    with pytest.raises(ValueError, match=r"filter|number|empty"):
        parse_filter(typed)
