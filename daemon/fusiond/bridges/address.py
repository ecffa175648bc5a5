"""Where a bridge connects to, and whether it may.

A URL can hold a secret in its path or query, so no message here repeats more than its host.
"""

import socket
import ssl
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from fusiond.config.site import is_loopback
from fusiond.errors import InputError
from fusiond.limits import MAX_SECRET_BYTES


class Schemes(NamedTuple):
    plain: str
    plain_port: int
    secure: str
    secure_port: int


MQTT = Schemes("mqtt", 1883, "mqtts", 8883)
HTTP = Schemes("http", 80, "https", 443)


@dataclass(frozen=True)
class Security:
    ca_file: Path | None = None  # in place of the system's authorities
    certificate_file: Path | None = None  # ours, with its private key unless that is in `key_file`
    key_file: Path | None = None
    allow_plain_text: bool = False


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    user: str | None
    target: str = field(repr=False)  # the path and the query
    tls: ssl.SSLContext | None = field(repr=False)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def parse_address(url: str, schemes: Schemes, security: Security) -> Address:
    expected = f"the URL must be {schemes.secure}://HOST[:PORT] or {schemes.plain}://HOST[:PORT]"
    try:
        parts = urlsplit(url.strip())
        port = parts.port
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError:
        raise InputError(expected) from None
    if parts.scheme not in (schemes.plain, schemes.secure) or not host or " " in host:
        raise InputError(expected)
    if parts.password is not None:
        raise InputError("other users could see a password in the URL: put it in --secret-file")
    secure = parts.scheme == schemes.secure
    if not secure and (security.ca_file or security.certificate_file or security.key_file):
        raise InputError(f"certificates need a URL that starts with {schemes.secure}://")
    if not (secure or security.allow_plain_text or is_loopback(host)):
        raise InputError(
            f"{host} would be reached in plain text: use {schemes.secure}://, or --allow-plain-text"
        )
    usual_port = schemes.secure_port if secure else schemes.plain_port
    target = parts.path or "/"
    if parts.query:
        target += f"?{parts.query}"
    return Address(
        host=host,
        port=usual_port if port is None else port,
        user=unquote(parts.username) if parts.username else None,
        target=quote(target, safe="%/:?=&@!$'()*+,;"),
        tls=_tls_context(security) if secure else None,
    )


def _tls_context(security: Security) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=security.ca_file)
    except OSError as error:
        raise InputError(f"{security.ca_file} cannot be read as certificates: {error}") from None
    if security.certificate_file:
        try:
            context.load_cert_chain(security.certificate_file, security.key_file)
        except OSError as error:
            message = f"{security.certificate_file} and its key cannot be read: {error}"
            raise InputError(message) from None
    elif security.key_file:
        raise InputError("--key-file needs --certificate-file")
    return context


def read_secret(path: Path) -> bytes:
    """Without the line ending that an editor adds."""
    with path.open("rb") as file:
        secret = file.read(MAX_SECRET_BYTES + 1)
    if len(secret) > MAX_SECRET_BYTES:
        raise InputError(f"{path} is over {MAX_SECRET_BYTES} bytes, too long for a secret")
    return secret.rstrip(b"\r\n")


def discard_unsent_on_close(connection: socket.socket) -> None:
    """After an ordinary close, the kernel goes on trying to deliver for minutes."""
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
