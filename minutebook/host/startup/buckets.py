"""Opens the S3 buckets that the settings or a command name."""

from minutebook.domain import errors
from minutebook.host.settings import Settings
from minutebook.store.backups.in_bucket import BackupObject
from minutebook.store.locked_storage.bucket import Address, Bucket
from minutebook.store.locked_storage.contents import Contents


def bucket_at(settings: Settings, address: Address) -> Bucket:
    return Bucket(address, endpoint=settings.s3_endpoint, region=settings.s3_region)


def bucket_contents(settings: Settings, url: str | None = None) -> Contents | None:
    """Lists the bucket at `url`, or else the settings' `checkpoint_bucket`, if there is one."""
    if url is None and not settings.checkpoint_bucket:
        return None
    address = _address(settings.checkpoint_bucket if url is None else url)
    try:
        return Contents(bucket_at(settings, address))
    except (errors.Unavailable, errors.Misconfigured) as error:
        advice = " To go on without the bucket, pass --without-bucket." if url is None else ""
        raise type(error)(f"{error}{advice}") from error


def backup_object(settings: Settings, url: str) -> BackupObject:
    bucket, path = _address(url)
    if not path or url.endswith("/"):
        raise errors.InvalidArgument(f"{url} names no object; give s3://BUCKET/PATH/NAME.")
    folder, _, name = path.rpartition("/")
    return BackupObject(bucket_at(settings, Address(bucket, folder)), name)


def _address(url: str) -> Address:
    try:
        return Address.parse(url)
    except ValueError as error:
        raise errors.InvalidArgument(f"{url!r} is not in a bucket; {error}.") from None
