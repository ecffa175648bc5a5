"""A connection to an MQTT 5 broker that keeps nothing for later.

MQTT libraries queue messages through an outage, and brokers keep sessions. Both would deliver an
accept long after its time. So each connection is a new client with a new session, it runs in the
caller's thread, and when anything goes wrong it is thrown away with whatever it still held.
"""

import logging
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from fusiond.bridges.address import Address, discard_unsent_on_close
from fusiond.errors import InputError
from fusiond_client import systemd

log = logging.getLogger("fusiond")
ANSWER_SECONDS = 5.0
_KEEP_ALIVE_SECONDS = 10
_RETRY_SECONDS = 0.5
_NEVER_SUBSCRIBED = "fusiond/round-trip"


@dataclass(frozen=True)
class Broker:
    address: Address
    client_id: str  # the same at each start, so that the broker drops an earlier, dead connection
    password: bytes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.address.target != "/":
            raise InputError("a broker's URL has no path")
        if self.password and not self.address.user:
            raise InputError("a password needs a user in the URL, as in mqtts://USER@HOST")


class Connection:
    """Each call returns once the broker has answered. After an OSError, only `close` is of use.

    `will` is a topic and a payload that the broker publishes, retained, when the connection ends.
    """

    def __init__(self, broker: Broker, will: tuple[str, str] | None = None) -> None:
        self._connected: ReasonCode | None = None
        self._answers: dict[int | None, ReasonCode] = {}  # by the number of the packet answered
        self._received: list[MQTTMessage] = []
        self._client = Client(CallbackAPIVersion.VERSION2, broker.client_id, protocol=MQTTv5)
        self._client.connect_timeout = ANSWER_SECONDS
        self._client.on_connect = self._on_connect
        self._client.on_message = self._on_message
        self._client.on_publish = self._on_publish
        self._client.on_subscribe = self._on_subscription
        self._client.on_unsubscribe = self._on_subscription
        address = broker.address
        if address.user:
            # The library takes bytes too, though its annotation does not say so.
            self._client.username_pw_set(address.user, broker.password)  # type: ignore[arg-type]
        if address.tls:
            self._client.tls_set_context(address.tls)
        if will:
            self._client.will_set(*will, qos=1, retain=True)
        try:
            self._client.connect(address.host, address.port, _KEEP_ALIVE_SECONDS, clean_start=True)
            # Set now, so that it holds however the process ends.
            discard_unsent_on_close(self._socket())
            self._socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._wait(lambda: self._connected is not None, ANSWER_SECONDS)
        except OSError:
            self.close()
            raise

    def _on_connect(
        self, _: Client, __: object, ___: object, code: ReasonCode, ____: object
    ) -> None:
        self._connected = code

    def _on_message(self, _: Client, __: object, message: MQTTMessage) -> None:
        self._received.append(message)

    def _on_publish(self, _: Client, __: object, mid: int, code: ReasonCode, ___: object) -> None:
        self._answers[mid] = code

    def _on_subscription(
        self, _: Client, __: object, mid: int, codes: list[ReasonCode], ___: object
    ) -> None:
        self._answers[mid] = codes[0]

    def _socket(self) -> socket.socket:
        found = self._client.socket()
        if not isinstance(found, socket.socket):
            raise ConnectionError("the connection was closed")
        return found

    def _turn(self, seconds: float) -> None:
        systemd.alive()
        result = self._client.loop(seconds)
        if self._connected is not None and self._connected.is_failure:
            raise ConnectionError(f"it refused the connection: {self._connected}")
        if result != MQTTErrorCode.MQTT_ERR_SUCCESS:
            raise ConnectionError("the connection was closed")

    def _wait(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done():
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError("it does not answer")
            self._turn(left)

    def _answer(self, mid: int | None, seconds: float = ANSWER_SECONDS) -> ReasonCode:
        self._wait(lambda: mid in self._answers, seconds)
        return self._answers.pop(mid)

    def publish(self, topic: str, payload: bytes | str, *, retain: bool = False) -> bool:
        """At least once (QoS 1). Returns whether the broker took it."""
        answer = self._answer(self._client.publish(topic, payload, qos=1, retain=retain).mid)
        if answer.is_failure:
            log.warning("the broker refused a message: %s", answer)
        return not answer.is_failure

    def publish_once(self, topic: str, payload: bytes, seconds: float) -> None:
        """At most once (QoS 0), and only within this time.

        A broker passes such a message on at QoS 0 too, whatever a subscriber asked for. It never
        repeats it, and by default keeps it for no absent subscriber. The expiry, which is in whole
        seconds, is for a broker that has been told to keep them.
        """
        properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        properties.MessageExpiryInterval = max(int(seconds), 1)
        deadline = time.monotonic() + min(seconds, ANSWER_SECONDS)
        sent = self._client.publish(topic, payload, qos=0, properties=properties)
        self._answer(sent.mid, deadline - time.monotonic())
        self.round_trip(deadline - time.monotonic())

    def round_trip(self, seconds: float = ANSWER_SECONDS) -> None:
        """Shows that the broker is running and has read all that was sent. It changes nothing."""
        self._answer(self._client.unsubscribe(_NEVER_SUBSCRIBED)[1], seconds)

    def subscribe(self, topic: str) -> None:
        """To messages from now on: at most once each, and without the retained one."""
        options = SubscribeOptions(qos=0, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        answer = self._answer(self._client.subscribe(topic, options=options)[1])
        if answer.is_failure:
            log.warning("the broker refused a subscription to %s: %s", topic, answer)

    def receive(self, seconds: float) -> list[bytes]:
        """The payloads that have come, waiting at most this long for one."""
        self._turn(0 if self._received else seconds)
        payloads = [bytes(message.payload) for message in self._received]
        self._received.clear()
        return payloads

    def close(self) -> None:
        """With no goodbye, so that the broker publishes the will."""
        found = self._client.socket()
        if isinstance(found, socket.socket):
            found.close()


def connect(broker: Broker, will: tuple[str, str] | None = None) -> Connection:
    """Keeps trying until the broker is there."""
    logged = None
    while True:
        systemd.alive()
        try:
            connection = Connection(broker, will)
        except OSError as error:
            if str(error) != logged:
                log.warning("cannot use the broker at %s: %s", broker.address, error)
            logged = str(error)
            time.sleep(_RETRY_SECONDS)
        else:
            log.info("connected to the broker at %s", broker.address)
            return connection


def abandon(connection: Connection, broker: Broker, error: OSError) -> None:
    connection.close()
    log.warning("lost the broker at %s: %s", broker.address, error)
    time.sleep(_RETRY_SECONDS)
