"""Turns a caller's names into keyed digests, so that the facts never hold free text."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from minutebook.domain.values import is_identifier

Digest = Callable[[str, str], str]
"""A keyed hash of (purpose, value), as 32 hexadecimal digits."""

_ALIAS = re.compile(r"#[0-9a-f]{32}")


def is_alias(name: str) -> bool:
    return _ALIAS.fullmatch(name) is not None


@dataclass(frozen=True, slots=True)
class OwnerNameHasher:
    """Makes digests that are equal across an owner's sessions, using the owner's erasable key."""

    for_owner: Digest

    def name(self, name: str) -> str | None:
        """A name as the facts store it: unchanged if it is an identifier, otherwise an alias."""
        if not name:
            return None
        return name if is_identifier(name) else self.alias(name)

    def alias(self, name: str) -> str:
        return "#" + self.for_owner("name", name)

    def spelled(self, *names: str) -> dict[str, str] | None:
        """Maps each alias back to the name that it stands for. It is stored in `Content.names`."""
        aliases = {fact: name for name in names if (fact := self.name(name)) and fact != name}
        return aliases or None

    def session_key(self, key: str) -> str | None:
        return self.for_owner("session", key) if key else None

    def label(self, key: str, value: str) -> str:
        return self.for_owner("label", f"{len(key)}:{key}{value}")

    def labels(self, labels: Mapping[str, str]) -> list[str]:
        """Digests each label with and without its value, so that a filter can match either."""
        pairs = {*labels.items(), *((key, "") for key in labels)}
        return sorted(self.label(key, value) for key, value in pairs)


@dataclass(frozen=True, slots=True)
class NameHasher(OwnerNameHasher):
    """Adds digests under one session's key, so that erasing the session makes them meaningless."""

    for_stream: Digest

    def message_id(self, given: str) -> str:
        if not given or is_identifier(given) or is_alias(given):
            return given
        return "#" + self.for_stream("message", given)
