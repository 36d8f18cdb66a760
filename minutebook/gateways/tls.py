"""The server's TLS certificate, and the SSL context that HTTP makes of it."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cryptography import x509

from minutebook.connections.pem_files import KeyPair
from minutebook.domain.errors import Misconfigured


@dataclass(frozen=True, repr=False)
class ServerTls:
    pair: KeyPair
    client_authorities: str | None

    def content(self) -> object:
        return self.pair.chain_pem, self.pair.key_pem, self.client_authorities

    @cached_property
    def for_http(self) -> ssl.SSLContext:
        """The SSL context. Client certificates are optional, since kubelet probes have none."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.pair.load_into(context)
        if self.client_authorities:
            context.load_verify_locations(cadata=self.client_authorities)
            context.verify_mode = ssl.CERT_OPTIONAL
        return context

    def names(self) -> list[str]:
        return [
            str(name)
            for extension in self.pair.certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for kind in (x509.DNSName, x509.IPAddress)
            for name in extension.value.get_values_for_type(kind)
        ]

    def name(self) -> str:
        """Return a host name from the certificate, which may differ from the listening address."""
        for name in self.names():
            return name.replace("*", "any")
        raise Misconfigured(
            f"tls_cert_file: the first certificate in {self.pair.cert_file} names no host; "
            "it needs a subjectAltName."
        )


def http_context(current: Callable[[], ServerTls]) -> ssl.SSLContext:
    """Return a context that gives each new connection the current certificate.

    The context is chosen before the handshake. Switching later would let old TLS sessions resume.
    """

    class Current(ssl.SSLContext):
        def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
            return current().for_http.wrap_bio(*arguments, **options)

    return Current(ssl.PROTOCOL_TLS_SERVER)
