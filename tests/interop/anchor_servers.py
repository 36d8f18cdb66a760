"""Sigstore's timestamp authority and MinIO. Import the fixtures into a test module to use them."""

import secrets
import signal
import tempfile
from pathlib import Path

import httpx
import pytest

from infra.service import HOST, LocalService, free_port
from tests.interop.peers import PROGRAMS
from tests.processes import wait_until
from tests.services import unavailable


class _Server(LocalService):
    _STOP = _CRASH = signal.SIGKILL

    def __init__(self, program):
        if not program.exists():
            unavailable(f"{program.name} is missing; run: .venv/bin/python -m tests.interop.peers")
        super().__init__(Path(tempfile.mkdtemp(prefix=f"minutebook-{program.name}-")))
        self.program, self.port = program, free_port()
        self.address = f"http://{HOST}:{self.port}"
        self.environment = {"HOME": str(self.directory)}

    def _prepare(self):
        pass

    def _options(self):
        return {"cwd": self.directory, "env": self.environment}


class TimestampServer(_Server):
    """Each start makes a new certificate chain, which is added to the file `roots`."""

    _READY = "Serving timestamp server at"

    def __init__(self):
        super().__init__(PROGRAMS["timestamp-server"])
        self.url = f"{self.address}/api/v1/timestamp"
        self.roots = self.directory / "roots.pem"

    def _command(self):
        return [self.program, str(self.port)]

    def _launch(self):
        super()._launch()
        with self.roots.open("a") as roots:
            roots.write(httpx.get(f"{self.url}/certchain", trust_env=False).raise_for_status().text)


class Minio(_Server):
    _READY = "API: http"

    def __init__(self):
        super().__init__(PROGRAMS["minio"])
        self.user, self.password = "minutebook", secrets.token_hex(16)
        self.environment |= {"MINIO_ROOT_USER": self.user, "MINIO_ROOT_PASSWORD": self.password}
        self.environment |= {
            f"MINIO_{it}": "off" for it in ("UPDATE", "BROWSER", "CALLHOME_ENABLE")
        }

    def _command(self):
        return [self.program, "server", "--address", f"{HOST}:{self.port}", self.directory / "data"]

    def _launch(self):
        super()._launch()
        health = f"{self.address}/minio/health/cluster"
        wait_until(lambda: httpx.get(health, trust_env=False).is_success)


class Bucket:
    """A new bucket. `s3` is a boto3 client that has every permission, as an operator might."""

    def __init__(self, minio, *, locked=True):
        import boto3

        self.name = f"evidence-{secrets.token_hex(4)}"
        self.url = f"s3://{self.name}/log"
        self.s3 = boto3.client(
            "s3",
            endpoint_url=minio.address,
            region_name="us-east-1",
            aws_access_key_id=minio.user,
            aws_secret_access_key=minio.password,
        )
        self.s3.create_bucket(Bucket=self.name, ObjectLockEnabledForBucket=locked)

    def keys(self, prefix=""):
        found = self.s3.list_objects_v2(Bucket=self.name, Prefix=f"log/{prefix}")
        return [it["Key"] for it in found.get("Contents", ())]

    def cover_everything(self):
        """Puts a newer version, and then a delete marker, over every object."""
        for key in self.keys():
            self.s3.put_object(Bucket=self.name, Key=key, Body=b"Nothing to see.\n")
            self.s3.delete_object(Bucket=self.name, Key=key)


@pytest.fixture
def timestamp_server(monkeypatch):
    """A running authority, which the settings name."""
    with TimestampServer() as server:
        monkeypatch.setenv("MINUTEBOOK_TIMESTAMP_URL", server.url)
        yield server


@pytest.fixture(scope="session")
def minio():
    with Minio() as server:
        yield server


@pytest.fixture
def bucket(minio, monkeypatch):
    """An empty bucket with Object Lock, which the settings name."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", minio.user)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", minio.password)
    monkeypatch.setenv("MINUTEBOOK_S3_ENDPOINT", minio.address)
    made = Bucket(minio)
    monkeypatch.setenv("MINUTEBOOK_CHECKPOINT_BUCKET", made.url)
    return made
