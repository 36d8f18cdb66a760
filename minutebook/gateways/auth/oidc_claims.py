"""Reads the claims of a verified OIDC token."""

from fnmatch import fnmatchcase
from typing import Any

from minutebook.domain import limits
from minutebook.domain.identity.groups import is_group_name
from minutebook.domain.identity.profile import Profile
from minutebook.domain.values import from_micros
from minutebook.gateways.auth.oidc_issuer import Issuer


def claim(claims: dict[str, Any], name: str | None) -> object:
    """Look a claim up by its exact name, which may be a URL, or else as a dotted path."""
    if name is None:
        return None
    if name in claims:
        return claims[name]
    found: object = claims
    for step in name.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    return found


def is_left_out(claims: dict[str, Any], name: str) -> bool:
    """Whether the token says that the claim's values are to be fetched from elsewhere."""
    elsewhere = claims.get("_claim_names")
    elsewhere = elsewhere if isinstance(elsewhere, dict) else {}
    if name in elsewhere or name.partition(".")[0] in elsewhere:
        return True
    # Entra may rename the groups claim, and marks an overage differently in short tokens.
    overage = "groups" in elsewhere or bool(claims.get("hasgroups"))
    return overage and not claim(claims, name)


def profile(issuer: Issuer, claims: dict[str, Any]) -> Profile:
    """A value that cannot be used is left out, because it is no reason to refuse the person."""
    name = _first_text(claims, issuer.name_claim)
    is_unverified = claims.get("email_verified") in (False, "false")  # Cognito sends a string.
    email = None if is_unverified else _first_text(claims, issuer.email_claim)
    if not issuer.groups_claim or is_left_out(claims, issuer.groups_claim):
        return Profile(name, email)
    # Issuers leave the claim out of the token of someone who is in no group.
    claimed = claim(claims, issuer.groups_claim)
    groups = frozenset(
        it
        for it in (claimed if isinstance(claimed, list) else [claimed])
        if isinstance(it, str) and is_group_name(it)
        if any(fnmatchcase(it, pattern) for pattern in issuer.groups)
    )
    issued = claims.get("iat")  # Verification has refused a time that is in the future.
    is_dated = isinstance(issued, int | float) and issued > 0
    return Profile(
        name, email, groups, from_micros(int(claims["iat"]) * 10**6) if is_dated else None
    )


def _first_text(claims: dict[str, Any], names: list[str]) -> str | None:
    for given in (claim(claims, name) for name in names):
        if isinstance(given, str):
            text = "".join(filter(str.isprintable, " ".join(given.split())))
            if text := text[: limits.OIDC_SUBJECT_CHARS.value].strip():
                return text
    return None
