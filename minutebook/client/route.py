"""How a client's channel is secured, and why it does not connect."""

import asyncio
import ssl
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc

from minutebook.client.discovery import Address, is_loopback
from minutebook.client.settings import ClientSettings
from minutebook.domain.errors import Misconfigured

if TYPE_CHECKING:
    from minutebook.client.tls import KeyPair

_PROBE_SECONDS = 2.0
_PROBE_AGAIN_SECONDS = 1.0
# HTTP/2's preface and an empty SETTINGS frame, which a server that takes the client answers.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
# OpenSSL's X509_V_ERR_ numbers.
_UNTIMELY = {9, 10}
_WRONG_NAME = {62, 64}
_CLIENT_PAIR = "client_cert_file and client_key_file (MINUTEBOOK_CLIENT_CERT_FILE, ..._KEY_FILE)"


class Route:
    """Making one touches no network, and refuses settings that cannot work or leak the token."""

    def __init__(self, address: Address, settings: ClientSettings) -> None:
        self._server = address.server
        host, _, port = address.server.rpartition(":")
        self._host, self._port = host.strip("[]"), port
        self._name = settings.tls_server_name or address.tls_server_name
        self._secure = _wants_tls(settings) if address.tls is None else address.tls
        self._authorities: str | None = None
        self._pair: KeyPair | None = None
        self._probing = asyncio.Lock()
        self._probed_at = -_PROBE_AGAIN_SECONDS
        self._found: str | None = None
        if self._secure:
            from minutebook.client import tls  # Loads `cryptography`.

            given = tls.path_of(settings, "tls_ca_file")
            self._authorities = tls.authorities("tls_ca_file", given) if given else _system_bundle()
            self._pair = tls.key_pair(settings, "client_cert_file", "client_key_file")
            if address.mutual_tls and not self._pair:
                raise Misconfigured(
                    f"The server at {self._server} needs a client certificate; set {_CLIENT_PAIR}."
                )
        elif not (settings.allow_plaintext or self._stays_on_this_machine()):
            raise Misconfigured(
                f"The token would travel in clear to {self._server}, which is not a loopback "
                "HOST:PORT. Set tls (MINUTEBOOK_TLS=true), or allow_plaintext "
                "(MINUTEBOOK_ALLOW_PLAINTEXT=true) if the network itself encrypts."
            )

    def channel(self, options: list[tuple[str, Any]]) -> grpc.aio.Channel:
        if not self._secure:
            return grpc.aio.insecure_channel(self._server, options)
        credentials = grpc.ssl_channel_credentials(
            self._authorities.encode() if self._authorities else None,
            self._pair.key_pem if self._pair else None,
            self._pair.chain_pem if self._pair else None,
        )
        if self._name:
            name = f"[{self._name}]" if ":" in self._name else self._name
            options = [*options, ("grpc.ssl_target_name_override", name)]
        return grpc.aio.secure_channel(self._server, credentials, options)

    async def obstacle(self, timeout_seconds: float) -> str | None:
        """What is wrong with TLS, if trying again cannot help.

        gRPC reports most failed handshakes as a closed socket, just like a server that is
        restarting. A handshake of our own, which carries no token, tells them apart.
        """
        if not (self._host and self._port.isdecimal() and int(self._port) < 2**16):
            return None
        async with self._probing:
            if time.monotonic() - self._probed_at >= _PROBE_AGAIN_SECONDS:
                try:
                    async with asyncio.timeout(min(_PROBE_SECONDS, timeout_seconds)):
                        # A server that stops at that moment hangs up too, but only once.
                        self._found = await self._probe() and await self._probe()
                except (OSError, ValueError):
                    self._found = None
                self._probed_at = time.monotonic()
            return self._found and f"The server at {self._server} {self._found}"

    def _stays_on_this_machine(self) -> bool:
        # A server that listens on every address announces the wildcard, which leads here.
        return (
            self._server.startswith(("unix:", "unix-abstract:"))
            or self._host in ("0.0.0.0", "::")
            or is_loopback(self._host)
        )

    async def _probe(self) -> str | None:
        name = self._name or self._host
        try:
            reader, writer = await asyncio.open_connection(
                self._host, int(self._port), ssl=self._context(), server_hostname=name
            )
        except ssl.SSLCertVerificationError as error:
            return _distrust(error, name)
        except ssl.SSLError as error:
            if self._secure and error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
                return "does not speak TLS; give it tls_cert_file, or unset the client's tls."
            # Before TLS 1.3, a client's certificate is refused within the handshake.
            if any(word in (error.reason or "") for word in ("CERTIFICATE", "_CA", "HANDSHAKE_F")):
                return self._refusal()
            return None
        try:
            if self._secure:
                writer.write(_GREETING)
                if await reader.read(1):
                    return None
        except (ssl.SSLError, ConnectionError):
            pass
        finally:
            writer.transport.abort()
        return self._refusal()

    def _refusal(self) -> str:
        if not self._secure:
            return "speaks TLS; set tls (MINUTEBOOK_TLS=true), or tls_ca_file for a private CA."
        if not self._pair:
            return f"hung up, as it does when it needs a client certificate; set {_CLIENT_PAIR}."
        return (
            "refused the client certificate in client_cert_file; it must be for client "
            "authentication, and signed by an authority in the server's tls_client_ca_file."
        )

    def _context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["h2"])
        if self._authorities:
            context.load_verify_locations(cadata=self._authorities)
        elif self._secure:
            context.load_default_certs()
        else:
            # The only question is whether the server speaks TLS; nothing is sent to it.
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if self._pair:
            self._pair.load_into(context)
        return context


def _wants_tls(settings: ClientSettings) -> bool:
    if settings.tls is not None:
        return settings.tls
    files = (settings.tls_ca_file, settings.client_cert_file, settings.client_key_file)
    return any(files) or bool(settings.tls_server_name)


def _system_bundle() -> str | None:
    """Left alone, gRPC trusts a list of its own, without the authorities that this system adds."""
    system = ssl.get_default_verify_paths().cafile
    try:
        return Path(system).read_text("ascii", "ignore") if system else None
    except OSError:
        return None


def _distrust(error: ssl.SSLCertVerificationError, name: str) -> str:
    if error.verify_code in _WRONG_NAME:
        return (
            f"has a certificate that is not for {name}. Use a name that is in it, or set "
            "tls_server_name (MINUTEBOOK_TLS_SERVER_NAME) to one."
        )
    if error.verify_code in _UNTIMELY:
        return f"needs a current certificate: {error.verify_message}."
    return (
        f"has a certificate that is not trusted: {error.verify_message}. Set tls_ca_file "
        "(MINUTEBOOK_TLS_CA_FILE) to the authority that signed it."
    )
