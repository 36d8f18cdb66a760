"""Rules that allow expected differences, read from a TOML file."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import StringConstraints, ValidationError, model_validator

from minutebook.domain import limits
from minutebook.domain.errors import InvalidArgument
from minutebook.domain.values import Model, refusal
from minutebook.projections.differential.comparison import Difference, Kind

_Given = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Rule(Model):
    table: _Given
    kind: Kind = "changed"
    columns: list[_Given] | None = None
    key: dict[str, str | int | float] = {}
    reason: _Given

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        if self.columns is not None and not self.kind.startswith(("changed", "column_")):
            raise ValueError(f"the kind {self.kind} takes no columns")
        if self.key and self.kind.startswith(("column_", "table_")):
            raise ValueError(f"the kind {self.kind} takes no key")
        return self

    def covers(self, difference: Difference, column: str | None) -> bool:
        return (
            (self.table, self.kind) == (difference.table, difference.kind)
            and (self.columns is None or column in self.columns)
            and all(str(difference.key.get(name)) == str(it) for name, it in self.key.items())
        )


class Rules:
    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        self.rules = rules
        self.matches = [0] * len(rules)
        """For each rule, how many differences it has covered, wholly or in part."""

    def allow(self, difference: Difference) -> bool:
        """Whether the rules cover a difference. A changed row needs each column covered."""
        columns: Sequence[str | None] = difference.columns or [None]
        covering = [
            {number for number, rule in enumerate(self.rules) if rule.covers(difference, column)}
            for column in columns
        ]
        for number in set[int]().union(*covering):
            self.matches[number] += 1
        return all(covering)


def read_rules(path: Path) -> Rules:
    try:
        with path.open("rb") as file:
            data = file.read(limits.RULES_BYTES.value + 1)
        limits.RULES_BYTES.check(len(data))
        document = tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise InvalidArgument(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InvalidArgument(f"{path} is not UTF-8 text, as TOML must be.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"{path} is not TOML: {error}.") from None
    tables = document.pop("allow", [])
    if document or not (isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise InvalidArgument(
            f"In {path}, begin each rule with [[allow]], and remove anything else."
        )
    rules = []
    for number, table in enumerate(tables, start=1):
        try:
            rules.append(Rule.model_validate(table))
        except ValidationError as error:
            problem = str(refusal(error)).removeprefix("Rule: ")
            raise InvalidArgument(f"In rule {number} of {path}, {problem}") from None
    return Rules(rules)
