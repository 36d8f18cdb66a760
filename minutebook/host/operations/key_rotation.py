"""Rotates the master key, or moves a store between the key file and a key provider."""

from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from minutebook.domain import errors
from minutebook.host import home
from minutebook.host.operations.restore import Show
from minutebook.host.settings import Settings
from minutebook.host.startup.signing import signing_key_file
from minutebook.host.store import open_database
from minutebook.store.database import Database
from minutebook.store.keys.key_provider import ProvidedKeys, described, provider_of
from minutebook.store.keys.master_file import MasterKeyFile
from minutebook.store.keys.rotation import Moving, rewrap
from minutebook.store.log.event_log import Log


class Rotated(NamedTuple):
    master_id: str
    retired: list[str]
    advice: str


def rotate(
    settings: Settings, show: Show, *, new: bool, retire: bool, source: str | None = None
) -> Rotated:
    """Rewrap every key under the newest master key.

    To move keys, `source` names where they are now: a plugin, or "" for the key file.
    """
    _check_request(settings, new, source)
    with ExitStack() as exits:
        database = exits.enter_context(closing(open_database(settings)))
        if not exits.enter_context(database.sole("rotation")):
            raise errors.Overloaded("Another process is rotating the master key.")
        if source is None:
            target = home.master_key(settings, database)
            log, left = Log(database, target), []
        else:
            if not settings.database_url:  # Other processes could not unwrap a moved key.
                home.lock_out_others(settings, exits, then="move the keys")
            before = settings.model_copy(update={"key_provider": source})
            origin = home.master_key(before, database, moving="from")
            target = home.master_key(settings, database, moving="to")
            log = Log(database, Moving(source, origin, target))
            # Always retire the source's master keys. Otherwise a process could keep using them.
            left = origin.ids if isinstance(origin, MasterKeyFile) else _used(database, source)
        caller = home.home_owner(log)
        log.keys.check_masters()
        if isinstance(target, ProvidedKeys):
            newest, older = target.current_id(), _used(database, target.name)
        else:
            if new:
                target.add_first()
            newest, *older = target.ids
        older = [id_ for id_ in older if id_ != newest]
        retiring = [*dict.fromkeys(left + older * retire)]
        show("keys", rewrap(log, caller, newest, retiring))
        advice = _tidy_up(settings, target, older, retire)
        if settings.key_provider and settings.key_provider == settings.signing_key_provider:
            advice += _rewrap_signing_key(settings, database)
        if source and source == settings.signing_key_provider:
            advice += f" Older backups and the signing key still need {described(source)}."
        elif source is not None:
            advice += f" Only older backups still need {described(source)}."
        return Rotated(newest, retiring, advice)


def _rewrap_signing_key(settings: Settings, database: Database) -> str:
    """Wrap the signing key again, since its master key may be destroyed next. Returns advice."""
    file = signing_key_file(settings)
    # The signer's lock keeps this from overwriting a key that 'audit rotate-key' is adding.
    with suppress(OSError, errors.SigningKeyUnavailable), database.sole("signer") as holding:
        if holding:
            file.write(file.read())
            return f" The signing key was wrapped again too, so replace every copy of {file.path}."
    return (
        " The signing key may still be wrapped under an older master key. Before you destroy any, "
        "run this again where the signing key file can be written."
    )


def _check_request(settings: Settings, new: bool, source: str | None) -> None:
    if source == settings.key_provider:
        raise errors.Misconfigured(
            f"The settings still choose {described(source)}, which is where the keys are now. "
            "Set key_provider to their destination, then run this again."
        )
    if new and settings.key_provider and source is None:
        raise errors.Misconfigured(
            f"Minutebook cannot make a master key in {described(settings.key_provider)}. Rotate "
            "the key in the provider, then pass --no-new. To move this store's keys to the "
            "provider, pass --from-file or --from-provider."
        )
    if new and settings.database_url and not settings.key_provider:
        raise errors.Misconfigured(
            "Every process of a cluster must have the new key before any uses it. Add it to each "
            "master key file, as the manual's page on backups describes, then pass --no-new."
        )


def _used(database: Database, provider_name: str) -> list[str]:
    rows = database.rows("SELECT DISTINCT master_id FROM keys ORDER BY master_id")
    return [master_id for (master_id,) in rows if provider_of(master_id) == provider_name]


def _tidy_up(
    settings: Settings, target: MasterKeyFile | ProvidedKeys, older: list[str], retire: bool
) -> str:
    """Remove retired keys from an embedded home's key file; return advice for the operator."""
    if isinstance(target, ProvidedKeys):
        if older and retire:
            return "The older master keys wrap nothing now, and can be destroyed in the provider."
        if retire:
            return "No older master key was in use or retired. Destroy unused keys in the provider."
        if older:
            return "Keep the older master keys for older backups."
        return "The provider keeps the master key."
    path, advice = home.master_key_path(settings), "Back up the master key file now."
    if not older:
        return advice
    if not retire:
        return f"{advice} Keep the older lines of {path} for older backups."
    if settings.database_url:
        return f"{advice} Remove the older keys from every process's copy of it."
    target.remove(older)
    return f"{advice} The older keys were removed from {path}."
