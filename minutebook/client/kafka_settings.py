"""How to reach the topic, for the relay, the workers and consumers alike."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from minutebook.client.settings import ClientSettings
from minutebook.domain.errors import Misconfigured

TOPIC_NAME = r"^[A-Za-z0-9._-]{1,200}$"
BOOTSTRAP_MS = 5000
_BROKER = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\])(?::([0-9]{1,5}))?")
_Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)


class KafkaSettings(ClientSettings):
    kafka_bootstrap: str = Field("", description="Kafka's brokers, as `HOST:PORT,HOST:PORT`.")
    kafka_topic: str = Field(
        "minutebook.events", pattern=TOPIC_NAME, description="The topic; one for each log."
    )
    kafka_protocol: Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], _Upper] = (
        Field("PLAINTEXT", description="`PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.")
    )
    kafka_sasl_mechanism: Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], _Upper] = (
        Field("PLAIN", description="`PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`.")
    )
    kafka_username: str = Field("", description="For SASL.")
    kafka_password: str = Field("", repr=False, description="For SASL.")
    kafka_ca_file: Path | None = Field(
        None, description="Who signed the brokers' certificates, if the system does not know them."
    )
    kafka_cert_file: Path | None = Field(None, description="A client certificate, in PEM.")
    kafka_key_file: Path | None = Field(None, description="Its key, unless it is in that file.")

    def kafka_options(self) -> dict[str, Any]:
        """What every `kafka-python` client is given."""
        brokers = [broker.strip() for broker in self.kafka_bootstrap.split(",") if broker.strip()]
        if not brokers:
            raise Misconfigured("Set kafka_bootstrap (MINUTEBOOK_KAFKA_BOOTSTRAP) to HOST:PORT.")
        if not all((m := _BROKER.fullmatch(each)) and int(m[1] or 0) < 2**16 for each in brokers):
            raise Misconfigured("kafka_bootstrap takes HOST:PORT,HOST:PORT, with no scheme.")
        return {
            "bootstrap_servers": brokers,
            "client_id": "minutebook",
            "security_protocol": self.kafka_protocol,
            "bootstrap_timeout_ms": BOOTSTRAP_MS,
            "reconnect_backoff_max_ms": 1000,
            **self._sasl(),
            **self._tls(),
        }

    def _sasl(self) -> dict[str, str]:
        if not self.kafka_protocol.startswith("SASL"):
            if self.kafka_username or self.kafka_password:
                raise Misconfigured("kafka_username needs kafka_protocol = SASL_SSL.")
            return {}
        if not (self.kafka_username and self.kafka_password):
            raise Misconfigured(f"{self.kafka_protocol} needs kafka_username and kafka_password.")
        return {
            "sasl_mechanism": self.kafka_sasl_mechanism,
            "sasl_plain_username": self.kafka_username,
            "sasl_plain_password": self.kafka_password,
        }

    def _tls(self) -> dict[str, str]:
        options = {}
        for kind in ("ca", "cert", "key"):
            if given := getattr(self, name := f"kafka_{kind}_file"):
                if not self.kafka_protocol.endswith("SSL"):
                    raise Misconfigured(f"{name} needs kafka_protocol = SSL or SASL_SSL.")
                if not (path := self.home / given.expanduser()).is_file():
                    raise Misconfigured(f"{name}: there is no file at {path}.")
                options[f"ssl_{kind}file"] = str(path)
        if options:
            _check_pem(**options)
        return options


def _check_pem(ssl_cafile: str = "", ssl_certfile: str = "", ssl_keyfile: str = "") -> None:
    """`kafka-python` reads these at each connection, and takes a bad one for a broker's fault."""
    if ssl_keyfile and not ssl_certfile:
        raise Misconfigured("kafka_key_file needs kafka_cert_file.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ssl_cafile:
            context.load_verify_locations(ssl_cafile)
    except OSError:
        raise Misconfigured(
            f"kafka_ca_file: {ssl_cafile} is no readable PEM certificate."
        ) from None
    try:
        if ssl_certfile:
            # With no password given, OpenSSL would ask the terminal for an encrypted key's.
            context.load_cert_chain(ssl_certfile, ssl_keyfile or None, password="")
    except OSError:
        raise Misconfigured(
            "kafka_cert_file and kafka_key_file are not a readable PEM certificate "
            "and its unencrypted key."
        ) from None
