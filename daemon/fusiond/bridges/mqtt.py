"""Publishes decisions on MQTT, and keeps Home Assistant told of the doors."""

import logging
from collections.abc import Callable
from dataclasses import replace

from fusiond.bridges.broker import Broker, Connection, abandon, connect
from fusiond.bridges.home_assistant import HomeAssistant
from fusiond.bridges.relay import Message
from fusiond.bridges.topics import OFFLINE, ONLINE, Topics

log = logging.getLogger("fusiond")

# A broker drops the connection over a message that it cannot take, such as one too large.
_MOST_TRIES = 3


class _Line:
    """One connection after another, through any outage of the broker."""

    def __init__(self, broker: Broker, will: tuple[str, str] | None = None) -> None:
        self._broker = broker
        self._will = will
        self._connection: Connection | None = None

    def after(self, step: Callable[[Connection], object]) -> Connection:
        """A connection over which this step has just succeeded."""
        while True:
            connection = self._connection or connect(self._broker, self._will)
            self._connection = connection
            try:
                step(connection)
            except OSError as error:
                self.abandon(connection, error)
            else:
                return connection

    def abandon(self, connection: Connection, error: OSError) -> None:
        self._connection = None
        abandon(connection, self._broker, error)


class MqttOutlet:
    """An `Outlet` whose accepts have a connection to themselves."""

    takes_several_accepts = False

    def __init__(
        self, broker: Broker, topics: Topics, home_assistant: HomeAssistant | None
    ) -> None:
        self._topics = topics
        self._home_assistant = home_assistant
        self._accepts = _Line(replace(broker, client_id=broker.client_id + "a"))
        self._others = _Line(broker, will=(topics.availability, OFFLINE))
        self._availability = OFFLINE
        self._greeted: Connection | None = None
        self._said: str | None = None  # on the availability topic, over that connection

    def tend_accepts(self) -> None:
        self._accepts.after(lambda connection: connection.receive(0))

    def send_accept(self, message: Message) -> None:
        if message.is_void():
            return
        # What is written to a broker that has stalled comes out whenever it wakes.
        connection = self._accepts.after(Connection.round_trip)
        if message.is_void():
            return
        topic = self._topics.decisions(message.door)
        try:
            connection.publish_once(topic, message.json(), message.decision.seconds_left)
        except OSError as error:
            log.warning("an accept may not have reached the broker, and is not sent again")
            self._accepts.abandon(connection, error)

    def tend(self, daemon_answers: bool, message: Message | None) -> None:
        self._availability = ONLINE if daemon_answers else OFFLINE
        if self._home_assistant and message:
            self._home_assistant.note(message)
        if self._home_assistant and daemon_answers:
            self._home_assistant.check_sensors()
        self._others.after(self._bring_up_to_date)

    def send(self, message: Message) -> None:
        for _ in range(_MOST_TRIES):
            connection = self._others.after(self._bring_up_to_date)
            try:
                connection.publish(self._topics.decisions(message.door), message.json())
            except OSError as error:
                self._others.abandon(connection, error)
            else:
                return
        log.warning("a decision was left out, as each try to send it cost the connection")

    def _bring_up_to_date(self, connection: Connection) -> None:
        is_new = connection is not self._greeted
        self._greeted = connection
        if self._home_assistant:
            self._home_assistant.tell(connection, is_new)
        else:
            connection.receive(0)  # which keeps it alive
        if is_new or self._availability != self._said:
            connection.publish(self._topics.availability, self._availability, retain=True)
            self._said = self._availability
