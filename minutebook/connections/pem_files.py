"""Loads and validates PEM certificates and keys, for clients and servers.

They are checked up front, because gRPC reports a bad file as a port that is in use, and OpenSSL's
errors do not name the file.
"""

import ssl
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from minutebook.connections.settings import ClientSettings
from minutebook.domain.errors import Misconfigured


class KeyPair(NamedTuple):
    certificate: x509.Certificate
    chain_pem: bytes
    key_pem: bytes
    cert_file: Path
    key_file: Path

    def load_into(self, context: ssl.SSLContext) -> None:
        try:
            # Without `password`, OpenSSL would prompt on the terminal for an encrypted key.
            context.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            reason = getattr(error, "reason", None) or error.strerror
            raise Misconfigured(f"OpenSSL cannot load {self.cert_file}: {reason}.") from None


def path_of(settings: ClientSettings, setting: str) -> Path | None:
    given: Path | None = getattr(settings, setting)
    return given and settings.home / given.expanduser()


def authorities(setting: str, path: Path) -> str:
    """Reads a CA bundle as PEM. It may hold expired certificates, as long as one is current."""
    found = _certificates(setting, path)
    if all(problems := [_untimely(certificate) for certificate in found]):
        raise Misconfigured(f"{setting}: the certificate in {path} {problems[0]}.")
    return _pem(found).decode()


def key_pair(settings: ClientSettings, cert_setting: str, key_setting: str) -> KeyPair | None:
    """Loads the certificate and key that two settings name. They may be in one file."""
    cert_file, key_file = path_of(settings, cert_setting), path_of(settings, key_setting)
    if cert_file is None:
        if key_file:
            raise Misconfigured(f"{key_setting} needs {cert_setting}.")
        return None
    key_file = key_file or cert_file
    chain = _certificates(cert_setting, cert_file)
    if problem := _untimely(chain[0]):
        raise Misconfigured(f"{cert_setting}: the certificate in {cert_file} {problem}.")
    try:
        key = serialization.load_pem_private_key(_read(key_setting, key_file), None)
    except TypeError:
        raise Misconfigured(f"{key_setting}: {key_file} is encrypted; decrypt it.") from None
    except (ValueError, UnsupportedAlgorithm):
        raise Misconfigured(f"{key_setting}: {key_file} holds no PEM private key.") from None
    if key.public_key() != chain[0].public_key():
        raise Misconfigured(
            f"{key_setting}: {key_file} is not the key of the first certificate in {cert_file}."
        )
    key_pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return KeyPair(chain[0], _pem(chain), key_pem, cert_file, key_file)


def _read(setting: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Misconfigured(f"{setting}: {path} cannot be read: {error.strerror}.") from None


def _certificates(setting: str, path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(_read(setting, path))
    except (ValueError, x509.InvalidVersion):
        raise Misconfigured(f"{setting}: {path} holds no PEM certificate.") from None


def _pem(certificates: list[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in certificates)


def _untimely(certificate: x509.Certificate) -> str:
    now = datetime.now(UTC)
    if now > certificate.not_valid_after_utc:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d at %H:%M} UTC"
    if now < certificate.not_valid_before_utc:
        return f"is not valid until {certificate.not_valid_before_utc:%Y-%m-%d at %H:%M} UTC"
    return ""
