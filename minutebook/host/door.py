"""Assembles a gateway's authentication from its settings."""

from minutebook.gateways.auth import Door
from minutebook.gateways.throttle import Rates, Throttle
from minutebook.host.settings import Settings
from minutebook.host.stack import Stack


def door_of(stack: Stack, settings: Settings, home_token: str) -> Door:
    throttle = Throttle(Rates(*(getattr(settings, name) for name in Rates._fields)))
    return Door(home_token, stack.owner, stack.tokens, stack.journal, throttle)
