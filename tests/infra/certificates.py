"""A throwaway certificate authority, with one server and one client, as PEM files."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


@dataclass(frozen=True)
class Certificates:
    authority: Path
    server_certificate: Path
    server_key: Path
    client_certificate: Path
    client_key: Path


def make_certificates(folder, *, expired=False):
    """The server's is for 127.0.0.1 and localhost. Each call makes an unrelated authority.

    With `expired`, only the authority is still valid.
    """
    folder.mkdir(parents=True, exist_ok=True)
    authority_key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)

    def certify(name, key, *extensions):
        lapsed = expired and key is not authority_key
        builder = x509.CertificateBuilder(
            issuer_name=_name("authority"),
            subject_name=_name(name),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + (timedelta(minutes=-1) if lapsed else timedelta(days=2)),
        )
        # Python 3.13 verifies strictly, and wants the identifiers and the authority's key usage.
        for extension in (
            x509.BasicConstraints(ca=key is authority_key, path_length=None),
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
            *extensions,
        ):
            critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, critical)
        path = folder / f"{name}.pem"
        path.write_bytes(builder.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM))
        return path

    def issue(name, purpose, *extensions):
        key = ec.generate_private_key(ec.SECP256R1())
        path = folder / f"{name}.key"
        path.touch(0o600)
        path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return certify(name, key, x509.ExtendedKeyUsage([purpose]), *extensions), path

    signs_certificates = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    loopback = x509.SubjectAlternativeName(
        [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")]
    )
    return Certificates(
        certify("authority", authority_key, signs_certificates),
        *issue("server", ExtendedKeyUsageOID.SERVER_AUTH, loopback),
        *issue("client", ExtendedKeyUsageOID.CLIENT_AUTH),
    )


def _name(common_name):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
