"""Posts decisions to a URL, signed as the Standard Webhooks specification says.

A request that fails after its first byte was written may have been acted on. So an accept is tried
again only when no connection could be made.
"""

import base64
import binascii
import hmac
import logging
import socket
import threading
import time
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from fusiond.bridges.address import Address, discard_unsent_on_close
from fusiond.bridges.relay import Message
from fusiond.errors import InputError
from fusiond.limits import MAX_WEBHOOK_REPLY_BYTES, MIN_SIGNING_KEY_BYTES
from fusiond_client import Decision, systemd

log = logging.getLogger("fusiond")
_PAUSES = (0.0, 0.25, 0.5, 1.0, 2.0)  # seconds before each try
_ENCODED_KEY = b"whsec_"
_WORTH_ANOTHER_TRY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def signing_key(secret: bytes) -> bytes:
    key = secret
    if secret.startswith(_ENCODED_KEY):
        try:
            key = base64.b64decode(secret.removeprefix(_ENCODED_KEY), validate=True)
        except binascii.Error:
            raise InputError("the secret starts with whsec_, but the rest is not base64") from None
    if len(key) < MIN_SIGNING_KEY_BYTES:
        raise InputError(f"the secret must be at least {MIN_SIGNING_KEY_BYTES} bytes long")
    return key


def _signed_headers(key: bytes, decision: Decision, body: bytes) -> dict[str, str]:
    # Another store may use the same decision id, but not in the same microsecond.
    message_id = f"decision_{decision.id}_{round(decision.time * 1e6)}"
    timestamp = str(int(time.time()))
    signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "connection": "close",
        "user-agent": "fusiond",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


class WebhookOutlet:
    """An `Outlet` that makes a connection for each request. It follows no redirect."""

    takes_several_accepts = True

    def __init__(self, address: Address, key: bytes, timeout_seconds: float) -> None:
        if address.user:
            raise InputError("a webhook's URL takes no user: the signature says who is posting")
        self._address = address
        self._key = key
        self._timeout = timeout_seconds

    def tend_accepts(self) -> None:
        """There is no connection to look after."""

    def tend(self, daemon_answers: bool, message: Message | None) -> None:
        """Nor is there for the other line."""

    def send_accept(self, message: Message) -> None:
        self.send(message)

    def send(self, message: Message) -> None:
        for pause in _PAUSES:
            time.sleep(pause)
            systemd.alive()
            if message.is_void() or self._try(message):
                return
        log.warning("a decision was left out after %d tries", len(_PAUSES))

    def _try(self, message: Message) -> bool:
        """Whether that settles it, for better or worse."""
        with closing(self._connection()) as connection:
            try:
                connection.connect()
            except OSError as error:
                log.warning("cannot connect to %s: %s", self._address, error)
                return False
            if message.is_void():
                return True
            seconds = self._timeout
            if message.is_accept:
                seconds = min(seconds, message.decision.seconds_left)
            try:
                status = self._post(connection, message, seconds)
            except (OSError, HTTPException) as error:
                # The text of an HTTPException can repeat what the server sent.
                log.warning("no answer from %s: %s", self._address, type(error).__name__)
                return message.is_accept
        if HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES:
            return True
        log.warning("%s answered with status %d", self._address, status)
        may_pass = status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _WORTH_ANOTHER_TRY
        return message.is_accept or not may_pass

    def _connection(self) -> HTTPConnection:
        address = self._address
        if address.tls is None:
            return HTTPConnection(address.host, address.port, self._timeout)
        return HTTPSConnection(
            address.host, address.port, timeout=self._timeout, context=address.tls
        )

    def _post(self, connection: HTTPConnection, message: Message, seconds: float) -> int:
        body = message.json()
        headers = _signed_headers(self._key, message.decision, body)
        # A second handle, since the library closes its own when it likes.
        own = connection.sock
        with socket.fromfd(own.fileno(), own.family, own.type) as handle:
            # A socket's timeout is for each read, so a server could drip its answer for ever.
            timer = threading.Timer(seconds, _cut_off, [handle])
            timer.start()
            try:
                connection.request("POST", self._address.target, body, headers)
                response = connection.getresponse()
                with closing(response), suppress(OSError, HTTPException):
                    response.read(MAX_WEBHOOK_REPLY_BYTES)
                return response.status
            except (OSError, HTTPException):
                discard_unsent_on_close(handle)
                raise
            finally:
                timer.cancel()
                timer.join()


def _cut_off(handle: socket.socket) -> None:
    with suppress(OSError):
        handle.shutdown(socket.SHUT_RDWR)
