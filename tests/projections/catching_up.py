"""Brings every read model of the test's home up to date."""

from minutebook.host.settings import Settings
from minutebook.host.store import opened


def catch_up():
    with opened(Settings.load()) as store:
        for builder in store.builders.values():
            list(builder.catch_up(store.log.rows.last_position()))
