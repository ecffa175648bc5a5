"""What surrounds a bridge, all on loopback: a broker, a subscriber, a web server, certificates."""

import getpass
import json
import signal
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jinja2
from paho.mqtt.client import CallbackAPIVersion, Client

from rig import eventually, free_ports, program

POLICY = "[window]\nmax_age_seconds = {}\n[lockout]\nenabled = false\n[experts.face]\n"


def decide(daemon, attempt, score=0.9):
    with daemon.expert("face") as face:
        face.publish(attempt, score, claim="ann", end=True)


def certificate(folder, name="localhost"):
    """A self-signed certificate for this name, and its key."""
    files = folder / f"{name}.crt", folder / f"{name}.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    command = [*request.split(), *names, "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files


class Process:
    def __init__(self, command, log):
        self.command = list(map(str, command))
        self.log = log
        self.process = None

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def said(self, words, times=1):
        def logged():
            text = self.log.read_text()
            assert self.process.poll() is None or words in text, text
            return text.count(words) >= times

        eventually(logged, 30)

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log.read_text())  # shown if the test fails


def bridge(daemon, *arguments):
    command = [sys.executable, "-m", "fusiond", "bridge", *arguments]
    if "--credentials" not in arguments:
        command += ["-c", daemon.config]
    if "frigate" not in arguments and "http" not in arguments:
        command += ["--folder", daemon.folder / "bridge"]
    return Process(command, daemon.folder / "bridge.log")


class Mosquitto(Process):
    """`settings` end its file, so that they can add a second listener."""

    def __init__(self, folder, settings=""):
        (self.port,) = free_ports(1)
        self.url = f"mqtt://127.0.0.1:{self.port}"
        config = folder / "mosquitto.conf"
        config.write_text(
            f"user {getpass.getuser()}\nper_listener_settings true\n"
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\n{settings}"
        )
        super().__init__([program("mosquitto"), "-c", config], folder / "mosquitto.log")

    def start(self):
        def listening():
            socket.create_connection(("127.0.0.1", self.port)).close()
            return True

        super().start()
        eventually(listening)


class Subscriber:
    """Hears every topic at QoS 1. With a `session`, the broker keeps messages while it is away."""

    def __init__(self, broker, session=""):
        self.messages = []
        subscribed = threading.Event()
        self.client = Client(CallbackAPIVersion.VERSION2, session, clean_session=not session)
        self.client.on_message = lambda _, __, message: self.messages.append(message)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.connect("127.0.0.1", broker.port)
        self.client.subscribe("#", qos=1)
        self.client.loop_start()
        assert subscribed.wait(30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def on(self, ending):
        return [message for message in self.messages if message.topic.endswith(ending)]

    def wait_until(self, availability):
        def as_expected():
            return [m.payload.decode() for m in self.on("fusiond/status")][-1:] == [availability]

        eventually(as_expected, 30)

    def attempts_up_to(self, last):
        def arrived():
            attempts = [json.loads(message.payload)["attempt"] for message in self.on("/decision")]
            return attempts if last in attempts else None

        return eventually(arrived, 20)

    def doors(self):
        events = (m for m in self.on("/config") if "/event/" in m.topic and m.payload)
        return [json.loads(message.payload)["name"] for message in events]

    def shown(self, name):
        """An entity's state, as Home Assistant works it out from the announcement."""
        for message in self.on("/config"):
            entity = json.loads(message.payload)
            if entity["name"] == name and (states := self.on(entity["state_topic"])):
                template = jinja2.Template(entity["value_template"])
                state = template.render(value_json=json.loads(states[-1].payload))
                switch = {entity.get("payload_on"): "on", entity.get("payload_off"): "off"}
                return switch.get(state, state)
        return None


class Receiver(ThreadingHTTPServer):
    """Keeps each request. `answer(handler, decision)` may return a status other than 200."""

    def __init__(self, answer=lambda *_: None, port=0, tls=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer = answer
        self.requests = []
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://localhost:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The bridge hangs up on it, in several tests."""

    def attempts_up_to(self, last):
        def arrived():
            attempts = [json.loads(body)["attempt"] for _, _, body in self.requests]
            return attempts if last in attempts else None

        return eventually(arrived, 20)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append((self.path, self.headers, body))
        self.send_response(self.server.answer(self, json.loads(body)) or 200)
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass
