import functools
import hashlib
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fusiond.cli.options import FILE, FOLDER, connection_options, endpoint_of, stranger_option
from fusiond.errors import InputError
from fusiond.state_folder import FolderInUseError, locked
from fusiond_client import AsyncVerifier, Expert, Reader, request
from fusiond_client.wire import default_state_dir

if TYPE_CHECKING:
    from fusiond.bridges.address import Security
    from fusiond.bridges.broker import Broker
    from fusiond.bridges.doors import Doors
    from fusiond.bridges.relay import Outlet
    from fusiond.bridges.topics import Topics


@click.group("bridge")
def command() -> None:
    """Connect the daemon to another system. Each bridge runs until it is stopped."""


@dataclass(frozen=True)
class _Ends:
    """The other system and the daemon, as every bridge is told of them."""

    url: str
    secret_file: Path | None
    security: "Security"
    config_path: Path | None
    endpoint: str | None
    credentials: Path | None


_END_OPTIONS = (
    click.argument("url", envvar="FUSIOND_BRIDGE_URL"),
    connection_options,
    click.option(
        "--secret-file",
        type=FILE,
        envvar="FUSIOND_BRIDGE_SECRET_FILE",
        help="Holds the broker's password, the webhook's signing secret or the HTTP token.",
    ),
    click.option("--ca-file", type=FILE, help="Trust these authorities, not the system's."),
    click.option("--certificate-file", type=FILE, help="This bridge's own certificate."),
    click.option("--key-file", type=FILE, help="That certificate's private key."),
    click.option("--allow-plain-text", is_flag=True, help="Go without TLS beyond loopback."),
)
_prefix_option = click.option("--prefix", default="", help="Only attempts that start with this.")
_door_option = click.option(
    "--door", "given_doors", multiple=True, help="The name of a door, besides the policies' own."
)
_folder_option = click.option(
    "--folder",
    "state",
    type=FOLDER,
    envvar="STATE_DIRECTORY",
    help="Where this bridge keeps its place.",
)


def _end_options(bridge: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as `ends`, and runs with logging on and until SIGTERM."""

    @functools.wraps(bridge)
    def with_ends(**given: Any) -> None:
        from fusiond.bridges.address import Security
        from fusiond.server.logs import start_logging

        config_path = given.pop("config_path")
        credentials = given.pop("credentials")
        ends = _Ends(
            url=given.pop("url"),
            secret_file=given.pop("secret_file"),
            security=Security(
                ca_file=given.pop("ca_file"),
                certificate_file=given.pop("certificate_file"),
                key_file=given.pop("key_file"),
                allow_plain_text=given.pop("allow_plain_text"),
            ),
            config_path=config_path,
            endpoint=endpoint_of(config_path, given.pop("endpoint"), credentials),
            credentials=credentials,
        )
        start_logging()
        earlier = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        try:
            bridge(ends=ends, **given)
        finally:
            signal.signal(signal.SIGTERM, earlier)

    decorated: Callable[..., None] = with_ends
    for option in reversed(_END_OPTIONS):
        decorated = option(decorated)
    return decorated


@command.command("mqtt")
@_end_options
@_prefix_option
@_door_option
@_folder_option
@stranger_option
@click.option("--topic", default="fusiond", show_default=True, help="The start of each topic.")
@click.option("--discovery-topic", default="homeassistant", show_default=True)
@click.option("--no-discovery", is_flag=True, help="Announce no doors to Home Assistant.")
@click.option("--remove-door", metavar="NAME", help="Take a door out of Home Assistant, and exit.")
def mqtt(
    ends: _Ends,
    prefix: str,
    state: Path | None,
    stranger_seconds: float,
    topic: str,
    given_doors: tuple[str, ...],
    discovery_topic: str,
    no_discovery: bool,
    remove_door: str | None,
) -> None:
    """Publish each decision on fusiond/DOOR/decision. URL is mqtts://[USER@]HOST[:PORT]."""
    broker = _broker(ends, purpose=topic)

    from fusiond.bridges.doors import Doors
    from fusiond.bridges.home_assistant import HomeAssistant
    from fusiond.bridges.mqtt import MqttOutlet
    from fusiond.bridges.topics import Topics

    topics = Topics(topic, discovery_topic)
    known = _known_doors(ends, prefix, given_doors)
    if remove_door in known:
        raise InputError("that door would be announced again: first drop its --door or its policy")
    with _own_folder(state, ends, prefix, topic) as folder:
        doors = Doors(known, folder / "doors.json")
        if remove_door is not None:
            _remove_door(broker, topics, doors, remove_door)
            return
        if not no_discovery and not list(doors):
            click.echo("Give --door NAME, or Home Assistant misses a door's first visit.", err=True)
        ask = functools.partial(
            request, endpoint=ends.endpoint, credentials=ends.credentials, timeout=1.0
        )
        outlet = MqttOutlet(
            broker, topics, None if no_discovery else HomeAssistant(topics, doors, ask)
        )
        _relay(ends, prefix, folder, known, outlet, stranger_seconds)


def _remove_door(broker: "Broker", topics: "Topics", doors: "Doors", door: str) -> None:
    from fusiond.bridges.broker import Connection
    from fusiond.bridges.home_assistant import remove_door

    try:
        with closing(Connection(broker)) as connection:
            remove_door(connection, topics, door)
    except OSError as error:
        raise InputError(f"cannot use the broker at {broker.address}: {error}") from None
    doors.forget(door)
    click.echo(f"No door {door!r} is announced now. A decision there would bring it back.")


@command.command("webhook")
@_end_options
@_prefix_option
@_door_option
@_folder_option
@stranger_option
@click.option(
    "--timeout",
    type=click.FloatRange(0.1, 10),
    default=3.0,
    show_default=True,
    help="Seconds to connect, and again to get an answer.",
)
def webhook(
    ends: _Ends,
    prefix: str,
    given_doors: tuple[str, ...],
    state: Path | None,
    stranger_seconds: float,
    timeout: float,
) -> None:
    """Post each decision as signed JSON. URL is https://HOST[:PORT]/PATH."""
    from fusiond.bridges.address import HTTP, parse_address, read_secret
    from fusiond.bridges.webhook import WebhookOutlet, signing_key

    address = parse_address(ends.url, HTTP, ends.security)
    if ends.secret_file is None:
        raise InputError(
            "posts are signed: give --secret-file, made by "
            '`(umask 077; echo "whsec_$(openssl rand -base64 32)" > hook.secret)`'
        )
    outlet = WebhookOutlet(address, signing_key(read_secret(ends.secret_file)), timeout)
    known = _known_doors(ends, prefix, given_doors)
    with _own_folder(state, ends, prefix) as folder:
        _relay(ends, prefix, folder, known, outlet, stranger_seconds)


@command.command("frigate")
@_end_options
@click.option("--gallery", type=click.IntRange(1), required=True, help="How many it has enrolled.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    default=0.9,
    show_default=True,
    help="Frigate's recognition_threshold.",
)
@click.option("--expert", "name", default="face", show_default=True, help="The expert to speak as.")
@click.option("--topic", default="frigate", show_default=True, help="Frigate's topic_prefix.")
@click.option(
    "--attempt",
    "attempts",
    type=(str, str),
    multiple=True,
    metavar="CAMERA ATTEMPT",
    help="Send this camera's faces under one attempt, such as its door's name.",
)
def frigate(
    ends: _Ends,
    gallery: int,
    threshold: float,
    name: str,
    topic: str,
    attempts: tuple[tuple[str, str], ...],
) -> None:
    """Send Frigate's faces to the daemon as candidate lists. URL is Frigate's MQTT broker."""
    broker = _broker(ends, purpose=f"{topic} as {name}")

    from fusiond.bridges.frigate import Tracks, forward, log_refusal, sightings
    from fusiond.bridges.topics import checked_topic

    seen = sightings(broker, checked_topic(topic), Tracks(dict(attempts), threshold))
    with Expert(name, ends.endpoint, credentials=ends.credentials, on_error=log_refusal) as expert:
        forward(seen, expert, gallery)


@command.command("http")
@_end_options
@click.option("--prefix", default="", help="The start of each attempt id, which picks the policy.")
@click.option(
    "--timeout",
    type=click.FloatRange(0.1, 60),
    default=5.0,
    show_default=True,
    help="Seconds to wait for the daemon, before answering 503.",
)
def http(ends: _Ends, prefix: str, timeout: float) -> None:
    """Serve logins at POST /v1/verify. URL is where to listen, as http://127.0.0.1:PORT."""
    if find_spec("starlette") is None or find_spec("uvicorn") is None:
        raise InputError("this bridge needs an extra: in a checkout, pip install '.[web]'")
    if ends.secret_file is None:
        raise InputError("callers need a token: give --secret-file, made by `openssl rand -hex 32`")

    from fusiond.bridges.http_api import application
    from fusiond.bridges.http_labels import label_operation
    from fusiond.bridges.http_logins import login_operations
    from fusiond.bridges.serving import listen, read_token, serve

    token = read_token(ends.secret_file)
    verifier = AsyncVerifier(ends.endpoint, prefix=prefix, credentials=ends.credentials)
    operations = login_operations(verifier, timeout)
    operations.append(label_operation(ends.endpoint, ends.credentials, timeout))
    serve(application(operations, token), listen(ends.url, ends.security))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:15]


def _daemon_of(ends: _Ends) -> str | None:
    return str(ends.credentials.absolute()) if ends.credentials else ends.endpoint


def _broker(ends: _Ends, purpose: str) -> "Broker":
    if find_spec("paho") is None:
        raise InputError("this bridge needs an extra: in a checkout, pip install '.[mqtt]'")

    from fusiond.bridges.address import MQTT, parse_address, read_secret
    from fusiond.bridges.broker import Broker

    address = parse_address(ends.url, MQTT, ends.security)
    password = read_secret(ends.secret_file) if ends.secret_file else None
    # Every broker must take an id of 23 letters and digits.
    client_id = f"fusiond{_digest(socket.gethostname(), _daemon_of(ends), purpose)}"
    return Broker(address, client_id, password or None)


@contextmanager
def _own_folder(given: Path | None, ends: _Ends, *purpose: str) -> Iterator[Path]:
    """Locked, since two bridges with one job would each send every accept."""
    name = _digest(ends.url, _daemon_of(ends), *purpose)
    folder = given or default_state_dir().with_name("fusiond-bridges") / name
    try:
        with locked(folder):
            yield folder
    except FolderInUseError:
        raise InputError(f"this bridge is running already: {folder} is in use") from None


def _known_doors(ends: _Ends, prefix: str, given: tuple[str, ...]) -> list[str]:
    from fusiond.bridges.doors import configured_doors
    from fusiond.config import read_settings

    return [*given, *configured_doors(read_settings(ends.config_path), prefix)]


def _relay(
    ends: _Ends,
    prefix: str,
    folder: Path,
    doors: list[str],
    outlet: "Outlet",
    stranger_seconds: float,
) -> None:
    from fusiond.bridges.relay import Relay
    from fusiond.bridges.strangers import Strangers

    open_reader = functools.partial(
        Reader, ends.endpoint, prefix=prefix, all_doors=True, credentials=ends.credentials
    )
    Relay(open_reader, set(doors), outlet, Strangers(stranger_seconds)).run(folder)
