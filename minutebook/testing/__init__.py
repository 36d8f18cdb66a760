"""Test helpers for users of Minutebook: conformance suites, a throwaway server and cases."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "CaseFailed",
    "CaseRun",
    "RuleBroken",
    "ThrowawayServer",
    "check_harness",
    "check_key_provider",
    "check_projection",
    "check_store",
    "throwaway_server",
]

if TYPE_CHECKING:
    from minutebook.testing.cases import CaseFailed, CaseRun
    from minutebook.testing.harnesses import check_harness
    from minutebook.testing.key_providers import check_key_provider
    from minutebook.testing.projections import check_projection
    from minutebook.testing.rules import RuleBroken
    from minutebook.testing.server import ThrowawayServer, throwaway_server
    from minutebook.testing.stores import check_store

# Loaded on first use: pytest imports this package wherever Minutebook is installed.
_MODULES = {
    "CaseFailed": "cases",
    "CaseRun": "cases",
    "RuleBroken": "rules",
    "ThrowawayServer": "server",
    "check_harness": "harnesses",
    "check_key_provider": "key_providers",
    "check_projection": "projections",
    "check_store": "stores",
    "throwaway_server": "server",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'minutebook.testing' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
