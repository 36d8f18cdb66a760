"""A process's settings: flags, then `MINUTEBOOK_*` variables, then the home's `minutebook.toml`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from pydantic_settings import NoDecode, SettingsConfigDict

from minutebook.client.settings import ClientSettings

Role = Literal["gateway", "projector", "jobs"]


def _comma_separated(value: object) -> object:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


class Settings(ClientSettings):
    model_config = SettingsConfigDict(extra="forbid")

    grpc: str = Field(
        "127.0.0.1:0", description="Where `serve` listens for gRPC; port 0 picks one."
    )
    http: str = Field("127.0.0.1:0", description="Where `serve` answers `/healthz` and `/readyz`.")
    behind_proxy: bool = Field(
        False, description="Allow a bind beyond loopback, because a proxy terminates TLS."
    )
    roles: Annotated[list[Role], NoDecode, BeforeValidator(_comma_separated)] = Field(
        ["gateway", "projector", "jobs"], description="The parts that `serve` runs."
    )
    search: bool = Field(
        True, description="Keep the search index, the one place where text is not sealed."
    )
    write_only: bool = Field(
        False,
        description="Without a server, leave the read models to another process. Refuses watches.",
    )
    master_key_file: Path | None = Field(
        None, description="The master key, if it is not `master.key` in the home."
    )
    database_url: str = Field("", repr=False, description="Refused: this release has SQLite only.")
    kafka_bootstrap: str = Field("", description="Refused: this release has no Kafka relay.")
