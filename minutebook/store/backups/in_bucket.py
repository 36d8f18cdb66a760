"""Writes backups to an S3 bucket, and reads them back."""

import secrets
from datetime import datetime
from pathlib import Path

from minutebook.domain import errors
from minutebook.store.locked_storage.bucket import Bucket


class BackupObject:
    def __init__(self, bucket: Bucket, name: str) -> None:
        self._bucket = bucket
        self._name = name

    def __str__(self) -> str:
        return f"{self._bucket.url}/{self._name}"

    def check_writable(self, lock_days: int) -> None:
        """Refuse before the copy is made, which may take hours."""
        if lock_days:
            self._bucket.require_lock(otherwise=", or pass --lock-days 0")
        if self._bucket.find(self._name):
            raise errors.InvalidArgument(f"{self} exists already; name a new object.")

    def write(self, file: Path, lock_days: int) -> datetime | None:
        """Returns the time until which nobody can remove the backup."""
        token = secrets.token_hex(16)
        self._bucket.upload(file, self._name, lock_days, token)
        if not ((first := self._bucket.find(self._name)) and self._bucket.token_of(first) == token):
            raise errors.InvalidArgument(
                f"{self} was created by something else during the backup. Name a new object."
            )
        return self._bucket.locked_until(first)

    def read_into(self, file: Path) -> None:
        if not (stored := self._bucket.find(self._name)):
            raise errors.InvalidArgument(f"{self} does not exist.")
        self._bucket.download(stored, file)
