"""Which witnesses a verifier trusts, and how many must cosign (c2sp.org/tlog-policy)."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from minutebook.domain import limits
from minutebook.domain.errors import InvalidArgument
from minutebook.wire.cosignatures import WitnessKey
from minutebook.wire.notes import PublicKey

_NO_QUORUM = "none"
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f]")


class Witness(NamedTuple):
    name: str
    """What the policy calls the witness. It need not be the name in the key."""
    key: WitnessKey
    url: str | None = None

    @classmethod
    def parse(cls, name: str | None, key: str, url: str | None = None) -> Self:
        """Without `name`, the witness has its key's name."""
        try:
            parsed = WitnessKey.parse(key)
        except InvalidArgument:
            raise InvalidArgument(
                "That is not a witness's key, which is NAME+ID+KEY with the signature type 4."
            ) from None
        if url and not _is_http(url):
            raise InvalidArgument("A witness's address must be an http or https URL.")
        return cls(name or parsed.name, parsed, url and url.rstrip("/"))


class WitnessGroup(NamedTuple):
    name: str
    threshold: int
    members: Sequence[str]


@dataclass
class WitnessPolicy:
    """The default policy has no witness, and every checkpoint meets it."""

    logs: list[PublicKey] = field(default_factory=list)
    witnesses: list[Witness] = field(default_factory=list)
    groups: list[WitnessGroup] = field(default_factory=list)
    """Each group follows the groups that are its members."""
    quorum: str = _NO_QUORUM

    @classmethod
    def parse(cls, text: str) -> Self:
        limits.POLICY_BYTES.check(len(text))
        policy, quorums = cls(), 0
        for number, line in enumerate(re.split("\r\n?|\n", text.removeprefix("\ufeff")), start=1):
            words = re.findall(r"[^ \t]+", line)
            if words and not words[0].startswith("#"):
                try:
                    policy._add(words)
                except InvalidArgument as error:
                    raise InvalidArgument(f"Line {number} of the witness policy: {error}") from None
                quorums += words[0] == "quorum"
        if quorums != 1:
            raise InvalidArgument("A witness policy must have exactly one 'quorum' line.")
        return policy

    @classmethod
    def of(cls, witnesses: Sequence[Witness], quorum: int | str = "all") -> Self:
        """A policy that needs `quorum` of the witnesses: a number, "any" or "all"."""
        policy = cls(quorum="the quorum")  # No witness's name has a space.
        for witness in witnesses:
            policy._add_witness(witness)
        policy._add_group(policy.quorum, str(quorum), [it.name for it in witnesses])
        return policy

    @property
    def needs_witnesses(self) -> bool:
        return self.quorum != _NO_QUORUM

    def is_met_by(self, cosigners: Collection[WitnessKey]) -> bool:
        met = {_NO_QUORUM, *(it.name for it in self.witnesses if it.key in cosigners)}
        for group in self.groups:
            if len(met.intersection(group.members)) >= group.threshold:
                met.add(group.name)
        return self.quorum in met

    def _add(self, words: list[str]) -> None:
        if any(map(_CONTROL.search, words)):
            raise InvalidArgument("The line has a control character.")
        match words:
            case ["log", key] | ["log", key, _]:
                # The format forbids listing a key twice, but ours has one name for each epoch.
                self.logs.append(PublicKey.parse(key))
            case ["witness", name, key, *url] if len(url) <= 1:
                self._add_witness(Witness.parse(name, key, *url))
            case ["group", name, threshold, *members] if members:
                self._add_group(name, threshold, members)
            case ["quorum", name]:
                if name != _NO_QUORUM and name not in self._names():
                    raise InvalidArgument(f"No earlier line defines {name}.")
                self.quorum = name
            case _:
                raise InvalidArgument(
                    "Expected 'log KEY', 'witness NAME KEY [URL]', 'group NAME COUNT MEMBER...' "
                    "or 'quorum NAME'."
                )

    def _add_witness(self, witness: Witness) -> None:
        if any(it.key.raw == witness.key.raw for it in self.witnesses):
            raise InvalidArgument(f"The key of {witness.name} is listed twice.")
        self._check_new(witness.name)
        self.witnesses.append(witness)

    def _add_group(self, name: str, threshold: str, members: list[str]) -> None:
        self._check_new(name)
        known, used = self._names(), {member for it in self.groups for member in it.members}
        for member in members:
            if member not in known:
                raise InvalidArgument(f"No earlier line defines {member}.")
            if member in used:
                raise InvalidArgument(f"{member} is a member twice, so it would count twice.")
            used.add(member)
        counts = {str(count): count for count in range(1, len(members) + 1)}
        if not (count := (counts | {"any": 1, "all": len(members)}).get(threshold)):
            raise InvalidArgument(
                f"The quorum must be 'any', 'all' or a number from 1 to {len(members)}."
            )
        self.groups.append(WitnessGroup(name, count, members))

    def _check_new(self, name: str) -> None:
        limits.POLICY_NAMES.check(len(names := self._names()) + 1)
        if name == _NO_QUORUM or name in names:
            raise InvalidArgument(f"The name {name} is already taken.")

    def _names(self) -> set[str]:
        return {it.name for it in self.witnesses} | {it.name for it in self.groups}


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
