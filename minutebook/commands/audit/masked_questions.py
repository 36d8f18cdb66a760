"""Keeps secrets out of what the audit log records as asked.

People search for a leaked key before they purge it, and again afterwards to see that it is gone.
The audit log goes to a SIEM, where no purge can follow.
"""

from hashlib import sha256

from minutebook.commands.secrets.barred_texts import barred
from minutebook.domain.events import Caller, Json
from minutebook.domain.secrets.detection import secrets_in
from minutebook.domain.secrets.masking import Masker, texts_in
from minutebook.domain.secrets.traces import Finder, traces_of
from minutebook.store.log.event_log import Log


def masked(log: Log, caller: Caller, asked: Json) -> Json:
    """Masks what the scanner takes for a secret, and every text that an admin has purged."""
    whole = b"\n".join(texts_in(list(asked.values())))
    found = {text for secret in secrets_in(whole) for text in secret.texts}
    detected = Finder(traces_of(found, _digest), _digest)
    for finder in (detected, barred(log, caller.tenant, caller.owner, collected=True)):
        if finder and finder.occurs_in(whole):
            asked = {name: Masker(finder).masked(value) for name, value in asked.items()}
    return asked


def _digest(text: bytes) -> str:
    return sha256(text).hexdigest()
