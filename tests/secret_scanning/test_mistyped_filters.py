"""A mistyped filter is refused, since its empty answer would look like good news."""

import pytest

pytestmark = pytest.mark.sqlite_only


def test_a_kind_of_secret_that_no_rule_has_is_refused(book, cli):
    assert "try aws_access_key" in cli("secrets", "list", "--kind", "AWS", status=1).errors
    assert cli("secrets", "list", "--kind", "aws_access_key", "--json").rows == []


def test_a_group_that_does_not_exist_has_no_usage_report(book, cli):
    book.add_to_group(group="Payments", owner=book.identity().principal.id)

    assert "did you mean Payments?" in cli("usage", "--group", "PAYMENTS", status=1).errors
    assert cli("usage", "--group", "Payments", "--json").rows[-1]["total"]
