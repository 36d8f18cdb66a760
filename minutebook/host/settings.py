"""A process's settings: flags, then `MINUTEBOOK_*` variables, then the home's `minutebook.toml`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, Field
from pydantic_settings import NoDecode, SettingsConfigDict

from minutebook.client.kafka_settings import TOPIC_NAME, KafkaSettings
from minutebook.domain.errors import InvalidArgument

if TYPE_CHECKING:
    from minutebook.stream.publisher import Topic

Role = Literal["gateway", "relay", "projector", "jobs"]


def _comma_separated(value: object) -> object:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


class Settings(KafkaSettings):
    model_config = SettingsConfigDict(extra="forbid")

    grpc: str = Field(
        "127.0.0.1:0", description="Where `serve` listens for gRPC; port 0 picks one."
    )
    http: str = Field(
        "127.0.0.1:0", description="Where `serve` answers `/healthz`, `/readyz` and `/metrics`."
    )
    behind_proxy: bool = Field(
        False, description="Allow a bind beyond loopback, because a proxy terminates TLS."
    )
    roles: Annotated[list[Role], NoDecode, BeforeValidator(_comma_separated)] = Field(
        ["gateway", "relay", "projector", "jobs"], description="The parts that `serve` runs."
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
    token_file: Path | None = Field(
        None, description="The token that `serve` accepts, if it is not `token` in the home."
    )
    calls_per_second: int = Field(
        20_000, ge=0, description="The most that one gateway takes in all; 0 is no limit."
    )
    principal_calls_per_second: int = Field(
        10_000, ge=0, description="The most that one gateway takes from one person or service."
    )
    failed_sign_ins_per_minute: int = Field(
        60, ge=0, description="From one address; past it, tokens not seen before have to wait."
    )
    principal_watches: int = Field(
        2000, ge=0, description="Watches that one person or service may have open on a gateway."
    )
    database_url: str = Field(
        "", repr=False, description="A PostgreSQL database for the log, instead of the home."
    )
    views_database_url: str = Field(
        "", repr=False, description="A second PostgreSQL database, for the read models."
    )
    kafka_partitions: int = Field(
        6, ge=1, le=256, description="For a new topic; the most workers that a read model can use."
    )
    kafka_replication: int | None = Field(
        None, ge=1, description="For a new topic; the brokers' own default if unset."
    )

    def topic(self, name: str | None = None) -> "Topic":
        from minutebook.stream.publisher import Topic  # Loads Kafka's client.

        if name is not None and not re.fullmatch(TOPIC_NAME, name):
            raise InvalidArgument("A topic's name has only letters, digits, '.', '_' and '-'.")
        return Topic(
            name or self.kafka_topic,
            self.kafka_options(),
            self.kafka_partitions,
            self.kafka_replication or -1,
        )
