"""Creates the sandbox's certificates. The authorities' own keys are used once and never written to disk."""

import shutil
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from tasklib import files

LIFETIME = timedelta(days=3650)
SERVER, CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
LOOPBACK = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")])


def create(pki: Path) -> None:
    """Writes all keys and certificates. The folder appears only once it holds every file."""
    partial = pki.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    files.private_dir(partial)
    cluster = _Authority(partial, "ca")
    cluster.issue("apiserver", "CN=kube-apiserver", SERVER)
    cluster.issue("admin", "CN=sandbox-admin,O=system:masters", CLIENT)
    # etcd has an authority of its own, so that it accepts no certificate that was made for the API server.
    storage = _Authority(partial, "etcd-ca")
    storage.issue("etcd", "CN=etcd", SERVER, CLIENT)
    storage.issue("etcd-client", "CN=kube-apiserver", CLIENT)
    signer = _new_key(partial / "tokens.key").public_key()
    public = signer.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    files.write_atomically(partial / "tokens.pub", public.decode())
    partial.rename(pki)


class _Authority:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._subject = f"CN=sandbox-{name}"
        signs_only = x509.KeyUsage(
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
        self._sign(name, self._subject, self._key, [x509.BasicConstraints(True, 0), signs_only])

    def issue(self, name: str, subject: str, *purposes: x509.ObjectIdentifier) -> None:
        key = _new_key(self._folder / f"{name}.key")
        addresses = [LOOPBACK] if SERVER in purposes else []
        self._sign(name, subject, key, [x509.ExtendedKeyUsage(purposes), *addresses])

    def _sign(
        self, name: str, subject: str, key: ec.EllipticCurvePrivateKey, extensions: list[x509.ExtensionType]
    ) -> None:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string(self._subject),
            subject_name=x509.Name.from_rfc4514_string(subject),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
        )
        builder = builder.not_valid_before(now - timedelta(days=1)).not_valid_after(now + LIFETIME)
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        pem = builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)
        files.write_atomically(self._folder / f"{name}.crt", pem.decode())


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    files.write_atomically(path, pem.decode())
    return key
