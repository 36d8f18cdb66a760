"""A key provider that is told through files in its folder what to do, in any process."""

import hashlib
import os
import time
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from minutebook.plugins import KeyRefused, Plugin

PASSWORD = "hunter2-of-the-vault"


class Vault:
    def __init__(self, folder):
        self.folder = Path(folder)

    def tell(self, **orders):
        self.folder.mkdir(exist_ok=True)
        for name, value in orders.items():
            (self.folder / name).write_text(str(value))

    def wrap(self, secret, context):
        master_id, nonce = self._told("current") or "k1", os.urandom(12)
        return master_id, nonce + self._cipher(master_id).encrypt(nonce, secret, context.encode())

    def unwrap(self, master_id, wrapped, context):
        try:
            secret = self._cipher(master_id).decrypt(wrapped[:12], wrapped[12:], context.encode())
        except (InvalidTag, ValueError):
            raise KeyRefused(PASSWORD) from None
        return secret[::-1] if self._told("state") == "lying" else secret

    def _cipher(self, master_id):
        while self._told("state") == "hanging":
            time.sleep(0.01)
        if left := self._told("calls_left"):
            self.tell(calls_left=int(left) - 1)
        if self._told("state") == "down" or (left and int(left) <= 0):
            raise ConnectionError(f"https://admin:{PASSWORD}@vault is down")
        if master_id == self._told("destroyed"):
            raise KeyRefused(PASSWORD)
        return AESGCM(hashlib.sha256(f"{self.folder}/{master_id}".encode()).digest())

    def _told(self, name):
        return (self.folder / name).read_text() if (self.folder / name).exists() else ""


def plugin(options):
    return Plugin(version="1", key_provider=Vault(options["folder"]) if options else None)
