"""A process's settings: flags, then `MINUTEBOOK_*` variables, then the home's `minutebook.toml`."""

import re
from ipaddress import ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator
from pydantic_settings import NoDecode, SettingsConfigDict

from minutebook.domain.errors import InvalidArgument, Misconfigured
from minutebook.domain.privacy.retention import Policy
from minutebook.domain.spend.contracts import ContractPrice
from minutebook.domain.values import Identifier
from minutebook.gateways.auth.oidc_issuer import Issuer
from minutebook.kafka.settings import TOPIC_NAME, KafkaSettings
from minutebook.runner.settings import RunnerSettings
from minutebook.store.locked_storage.bucket import Address

if TYPE_CHECKING:
    from minutebook.gateways.tls import ServerTls
    from minutebook.stream.publisher import Topic

ProcessRole = Literal["gateway", "relay", "projector", "jobs", "scheduler", "runner"]
RELOADABLE = frozenset(
    {"harnesses", "mcp_servers", "workspaces", "require_harness_check", "plugins"}
    | {"lease_seconds", "idle_agent_seconds", "runner_drain_seconds", "reload_drain_seconds"}
    | {"calls_per_second", "principal_calls_per_second", "failed_sign_ins_per_minute"}
    | {"principal_watches", "token_file", "oidc", "trusted_proxies"}
    | {"tls_cert_file", "tls_key_file", "tls_client_ca_file"}
)
"""The settings that a reload can change. Changing any other setting needs a restart."""


def _comma_separated(value: object) -> object:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _optional_list(value: object) -> object:
    return _comma_separated(value or [])


def _as_network(typed: str) -> str:
    try:
        return str(ip_network(typed, strict=False))
    except ValueError:
        raise ValueError("give an IP address, or a network such as 10.0.0.0/8") from None


def _as_host(typed: str) -> str:
    if not (found := re.fullmatch(r"((?:\*\.)?[\w.-]+?)\.?(?::[0-9]+)?", typed, re.ASCII)):
        raise ValueError("give only a host name, such as book.example.com")
    return found[1]


def _as_origin(typed: str) -> str:
    """Normalise an origin to the form that a browser sends."""
    origin = typed.lower().removesuffix("/")
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:[0-9]+)?", origin, re.ASCII):
        raise ValueError("give an exact origin, such as https://app.example.com, with no path or *")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


def _as_url(typed: str) -> str:
    parts = urlsplit(url := typed.strip())
    if url and not (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
        raise ValueError("give an address that begins with https:// or http://")
    return url


def _as_bucket(typed: str) -> str:
    return typed and str(Address.parse(typed))


_Url = Annotated[str, AfterValidator(_as_url)]
_Network = Annotated[str, AfterValidator(_as_network)]
_HostName = Annotated[str, AfterValidator(_as_host)]
_Origin = Annotated[str, AfterValidator(_as_origin)]


class Settings(RunnerSettings, KafkaSettings):
    model_config = SettingsConfigDict(extra="forbid")

    grpc: str = Field(
        "127.0.0.1:0", description="Where `serve` listens for gRPC; port 0 picks one."
    )
    http: str = Field(
        "127.0.0.1:0",
        description="Where `serve` listens for the console, the HTTP API and health probes.",
    )
    http_hosts: Annotated[list[_HostName], NoDecode, BeforeValidator(_optional_list)] = Field(
        [],
        description="Host names to accept, besides `localhost`, IP addresses and "
        "the certificate's names.",
    )
    cors_origins: Annotated[list[_Origin], NoDecode, BeforeValidator(_optional_list)] = Field(
        [],
        description="Origins whose pages may call the HTTP API, such as `https://app.example.com`.",
    )
    behind_proxy: bool = Field(
        False,
        description="Allow listening beyond loopback without TLS, when a proxy terminates TLS.",
    )
    trusted_proxies: Annotated[list[_Network], NoDecode, BeforeValidator(_optional_list)] = Field(
        [],
        description="Addresses or networks of the proxies whose `X-Forwarded-For` header gives "
        "a caller's address for the audit log.",
    )
    tls_cert_file: Path | None = Field(
        None, description="The server's certificate and its chain, in PEM. Both ports then use TLS."
    )
    tls_key_file: Path | None = Field(
        None, description="The certificate's private key, if it is not in `tls_cert_file`."
    )
    tls_client_ca_file: Path | None = Field(
        None, description="Require client certificates signed by the authorities in this file."
    )
    oidc: list[Issuer] = Field(
        [], description="The issuers whose tokens are accepted: `[[oidc]]` tables, or JSON."
    )
    roles: Annotated[list[ProcessRole], NoDecode, BeforeValidator(_comma_separated)] = Field(
        list(get_args(ProcessRole)), description="The roles that `serve` runs in this process."
    )
    workers: int = Field(
        1,
        ge=1,
        le=256,
        description="How many gateway processes `serve` runs on its gRPC address. Linux only.",
    )
    plugins: dict[Identifier, dict[str, Any]] = Field(
        {}, repr=False, description="The plugins to enable, with their options: `[plugins.NAME]`."
    )
    reload_drain_seconds: float = Field(
        3600,
        ge=0,
        le=604_800,
        description="How long runs may keep using components that a reload has replaced.",
    )
    search: bool = Field(
        True,
        description="Keep the search and actions indexes, which hold keyed digests of content.",
    )
    write_only: bool = Field(
        False,
        description="In embedded mode, leave the read models to another process, "
        "and refuse watches.",
    )
    master_key_file: Path | None = Field(
        None, description="The master key file, if it is not `master.key` in the home."
    )
    key_provider: str = Field(
        "", description="The plugin that holds the master key, instead of `master_key_file`."
    )
    retention: Policy = Field(
        {}, description="For each kind of session, `max_age_days` or `max_count`; off by default."
    )
    retention_every_hours: int = Field(
        0, ge=0, description="How often the jobs role applies `retention`; 0 means only on request."
    )
    prices: list[ContractPrice] = Field(
        [], description="Prices that override the list prices: `[[prices]]` tables, or JSON."
    )
    approve_plans: bool = Field(
        False,
        description="Approve agents' plans automatically, except in unattended runs and replays.",
    )
    schedule_floor_seconds: int = Field(
        60, ge=1, description="The shortest interval between fires that a schedule may have."
    )
    misfire_seconds: int = Field(
        60, ge=1, description="How late a schedule may fire before that counts as a misfire."
    )
    calls_per_second: int = Field(
        20_000,
        ge=0,
        description="Each gateway's rate limit for all callers together; 0 is no limit.",
    )
    principal_calls_per_second: int = Field(
        10_000,
        ge=0,
        description="Each gateway's rate limit for one person or service; 0 is no limit.",
    )
    failed_sign_ins_per_minute: int = Field(
        60,
        ge=0,
        description="Failed sign-ins allowed from one address each minute. Beyond that, "
        "new tokens from that address are rate limited.",
    )
    principal_watches: int = Field(
        2000, ge=0, description="Watches that one person or service may have open on a gateway."
    )
    signing_key_file: Path | None = Field(
        None, description="The key that signs checkpoints, if it is not `signing.key` in the home."
    )
    signing_key_provider: str = Field(
        "", description="A key provider that wraps each new signing key, so that none is in clear."
    )
    checkpoint_folder: Path | None = Field(
        None,
        description="The folder for checkpoints and the ledger, if not `checkpoints` in the home.",
    )
    checkpoint_seconds: float = Field(
        60, ge=0, le=86_400, description="The time between checkpoints; 0 signs only on request."
    )
    witness_policy_file: Path | None = Field(
        None, description="A witness policy. Each witness in it is asked to cosign checkpoints."
    )
    timestamp_url: _Url = Field(
        "", repr=False, description="An RFC 3161 authority that timestamps each checkpoint."
    )
    timestamp_roots_file: Path | None = Field(
        None, description="Certificates to check each new timestamp against, before it is stored."
    )
    checkpoint_bucket: Annotated[str, AfterValidator(_as_bucket)] = Field(
        "",
        description="`s3://BUCKET/PATH`, with Object Lock, for checkpoints and the ledger.",
    )
    checkpoint_lock_days: int = Field(
        365, ge=1, le=36_500, description="How long nobody can remove what that bucket is given."
    )
    s3_endpoint: _Url = Field("", description="The address of an S3 service other than AWS.")
    s3_region: str = Field("", description="The buckets' region, if not AWS's configured default.")
    database_url: str = Field(
        "", repr=False, description="A PostgreSQL database for the log, instead of the home."
    )
    views_database_url: str = Field(
        "", repr=False, description="A second PostgreSQL database, for the read models."
    )
    kafka_partitions: int = Field(
        6,
        ge=1,
        le=256,
        description="Partitions of a new topic. A read model can use one worker per partition.",
    )
    kafka_replication: int | None = Field(
        None, ge=1, description="Replicas of a new topic; the brokers' default if unset."
    )

    @field_validator("oidc")
    @classmethod
    def _distinct_issuers(cls, issuers: list[Issuer], info: ValidationInfo) -> list[Issuer]:
        if len({each.issuer for each in issuers}) < len(issuers):
            raise ValueError("an issuer is listed twice")
        home = info.data["home"]
        return [
            each.changed({"ca_file": home / each.ca_file.expanduser()}) if each.ca_file else each
            for each in issuers
        ]

    def server_tls(self) -> "ServerTls | None":
        from minutebook.connections import pem_files
        from minutebook.gateways.tls import ServerTls  # Imported late: it loads gRPC.

        pair = pem_files.key_pair(self, "tls_cert_file", "tls_key_file")
        clients = pem_files.path_of(self, "tls_client_ca_file")
        if pair is None:
            if clients:
                raise Misconfigured("tls_client_ca_file needs tls_cert_file.")
            return None
        loaded = ServerTls(
            pair, pem_files.authorities("tls_client_ca_file", clients) if clients else None
        )
        loaded.name()  # Refuses a certificate that no client could verify.
        return loaded

    def topic(self, name: str | None = None) -> "Topic":
        from minutebook.stream.publisher import Topic  # Imported late: it loads the Kafka client.

        if name is not None and not re.fullmatch(TOPIC_NAME, name):
            raise InvalidArgument(
                "A topic's name may contain only letters, digits, '.', '_' and '-'."
            )
        return Topic(
            name or self.kafka_topic,
            self.kafka_options(),
            self.kafka_partitions,
            self.kafka_replication or -1,
            self.kafka_message_bytes,
            self.kafka_session_timeout_seconds,
        )
