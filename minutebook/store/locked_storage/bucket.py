"""An S3 bucket with Object Lock, used as storage that can only be added to.

Object Lock protects versions and not names. Anyone who may write to the bucket can still put a
newer version or a delete marker over an object. So this module reads every object by the id of its
oldest version, and never by its name alone.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from minutebook.domain import errors, limits

SCHEME = "s3://"
_URL = re.compile(r"s3://([A-Za-z0-9][\w.-]{1,254})(?:/+(.*?))?/*", re.ASCII)
_NO_LOCK = "ObjectLockConfigurationNotFoundError"


class Address(NamedTuple):
    bucket: str
    path: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        if not (url.isprintable() and (found := _URL.fullmatch(url.strip()))):
            raise ValueError("give an address such as s3://BUCKET/PATH")
        return cls(found[1], found[2] or "")

    def __str__(self) -> str:
        return f"{SCHEME}{self.bucket}/{self.path}".rstrip("/")


class Stored(NamedTuple):
    """The oldest version of an object."""

    name: str
    version_id: str
    written_at: datetime
    """The time by the storage service's clock, which no client can set."""


class Bucket:
    """The objects under one path of a bucket. Credentials come from AWS's usual sources."""

    def __init__(self, address: Address, *, endpoint: str = "", region: str = "") -> None:
        try:
            import boto3
            from botocore.config import Config
        except ImportError:
            raise errors.Misconfigured("A bucket needs: pip install 'minutebook[s3]'.") from None

        self._name, self._prefix = address.bucket, address.path and f"{address.path}/"
        self.url = str(address)
        config = Config(
            connect_timeout=limits.BUCKET_SECONDS.value,
            read_timeout=limits.BUCKET_SECONDS.value,
            retries={"mode": "standard", "total_max_attempts": 2},
        )
        with self._explained():
            self._s3 = boto3.Session().client(
                "s3", endpoint_url=endpoint or None, region_name=region or None, config=config
            )

    def require_lock(self, otherwise: str = "") -> int:
        """Raise unless the bucket has Object Lock. Returns its default retention in days, or 0."""
        with self._explained():
            try:
                answer = self._s3.get_object_lock_configuration(Bucket=self._name)
            except self._s3.exceptions.ClientError as error:
                if error.response["Error"]["Code"] != _NO_LOCK:
                    raise
                # MinIO gives the same answer for a bucket that does not exist. This call does not.
                self._s3.list_object_versions(Bucket=self._name, Prefix=self._prefix, MaxKeys=1)
                answer = {}
        lock = answer.get("ObjectLockConfiguration", {})
        if lock.get("ObjectLockEnabled") != "Enabled":
            raise errors.Misconfigured(
                f"The bucket {self._name} does not have Object Lock, so anyone who can write to "
                f"it can also remove what it holds. Use a bucket with Object Lock{otherwise}."
            )
        default = lock.get("Rule", {}).get("DefaultRetention", {})
        return int(default.get("Days") or 366 * default.get("Years", 0))

    def listed(self, start: str, after: str = "") -> Iterator[Stored]:
        """The objects whose names begin with `start`, including those under a delete marker.

        With `after`, it skips the names that sort before `start + after`.
        """
        paginator = self._s3.get_paginator("list_object_versions")
        marker = {"KeyMarker": self._prefix + start + after} if after else {}
        with self._explained():
            pages = paginator.paginate(Bucket=self._name, Prefix=self._prefix + start, **marker)
            versions = (it for page in pages for it in page.get("Versions", ()))
            # S3 lists a name's versions together, from newest to oldest.
            for key, (*_, oldest) in groupby(versions, lambda it: it["Key"]):
                name = key.removeprefix(self._prefix)
                yield Stored(name, oldest["VersionId"], oldest["LastModified"])

    def find(self, name: str) -> Stored | None:
        return next((it for it in self.listed(name) if it.name == name), None)

    def read(self, stored: Stored, at_most: int) -> bytes:
        with self._explained(), self._s3.get_object(**self._version(stored))["Body"] as body:
            return bytes(body.read(at_most))

    def locked_until(self, stored: Stored) -> datetime | None:
        """The time until which nobody can remove the object, or None if somebody can now."""
        with self._explained():
            about = self._s3.head_object(**self._version(stored))
        until: datetime | None = about.get("ObjectLockRetainUntilDate")
        holds = about.get("ObjectLockMode") == "COMPLIANCE" and until and until > datetime.now(UTC)
        return until if holds else None

    def write(self, name: str, data: bytes, lock_days: int) -> None:
        with self._explained():
            key = self._prefix + name
            self._s3.put_object(Bucket=self._name, Key=key, Body=data, **_lock(lock_days))

    def upload(self, file: Path, name: str, lock_days: int, token: str) -> None:
        """Upload a file of any size. `token_of` tells the new version from any other."""
        about = {"Metadata": {"upload": token}, **_lock(lock_days)}
        with self._explained(), file.open("rb") as data:
            self._s3.upload_fileobj(data, self._name, self._prefix + name, about)

    def token_of(self, stored: Stored) -> str | None:
        with self._explained():
            metadata = self._s3.head_object(**self._version(stored))["Metadata"]
        return next((value for key, value in metadata.items() if key.lower() == "upload"), None)

    def download(self, stored: Stored, file: Path) -> None:
        key, version = self._prefix + stored.name, {"VersionId": stored.version_id}
        with self._explained(), file.open("wb") as data:
            self._s3.download_fileobj(self._name, key, data, version)

    def _version(self, stored: Stored) -> dict[str, str]:
        key = self._prefix + stored.name
        return {"Bucket": self._name, "Key": key, "VersionId": stored.version_id}

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore import exceptions as boto

        try:
            yield
        except boto.ClientError as error:
            code, call = error.response["Error"].get("Code"), error.operation_name
            if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                raise errors.Unavailable(f"{self.url} failed {call} with {code}.") from error
            raise errors.Misconfigured(
                f"{self.url} refused {call} with {code}. Check the bucket's name, s3_endpoint, "
                "and what these AWS credentials may do."
            ) from error
        except (boto.ConnectionError, boto.HTTPClientError, Boto3Error) as error:
            raise errors.Unavailable(f"{self.url} cannot be reached: {error}") from error
        except boto.BotoCoreError as error:
            raise errors.Misconfigured(f"{self.url} cannot be used: {error}") from error


def _lock(days: int) -> dict[str, Any]:
    """Compliance mode, because an administrator of the bucket can lift a governance lock."""
    until = datetime.now(UTC) + timedelta(days=days)
    return {"ObjectLockMode": "COMPLIANCE", "ObjectLockRetainUntilDate": until} if days else {}
