"""Which of a score's names and categories are facts. Every other one is content, behind an alias.

Facts outlive an erasure, and people and models type these texts while they read a session. The
usual rule for identifiers would let through an e-mail address, a key or a whole snake_case remark.
"""

import re

from minutebook.domain.name_hasher import OwnerNameHasher, is_alias

_MEASURE = re.compile(r"[A-Za-z][a-z0-9]*([_.-][a-z0-9]+){0,2}(@[0-9]+)?")
_LONG_NUMBER = re.compile(r"[0-9]{4}")
_MEASURE_CHARS = 32
COMMON_CATEGORIES = frozenset(
    {
        *("pass", "passed", "fail", "failed", "success", "failure", "error", "partial", "unknown"),
        *("yes", "no", "ok", "excellent", "great", "good", "fair", "poor", "bad"),
        *("correct", "incorrect", "right", "wrong", "accepted", "approved", "rejected"),
        *("safe", "unsafe", "helpful", "unhelpful", "relevant", "irrelevant"),
        *("positive", "neutral", "negative", "high", "medium", "low", *"abcdef"),
    }
)


def is_clear_name(name: str) -> bool:
    """An alias stands for itself, since a score whose event was redacted shows only that."""
    is_short = len(name) <= _MEASURE_CHARS and not _LONG_NUMBER.search(name)
    return is_alias(name) or bool(is_short and _MEASURE.fullmatch(name))


def is_clear_category(category: str) -> bool:
    return category.lower() in COMMON_CATEGORIES


def stored_name(name: str, naming: OwnerNameHasher) -> str:
    return name if is_clear_name(name) else naming.alias(name)


def stored_category(category: str, naming: OwnerNameHasher) -> str:
    return category if is_clear_category(category) else naming.alias(category)
