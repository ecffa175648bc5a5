"""`fusiond web` as a process, and a visitor to it who follows no redirect."""

import http.client
import subprocess
import sys
from contextlib import closing, contextmanager
from urllib.parse import urlencode, urlsplit

SEARCH = """
[window]
max_age_seconds = 60
[fusion]
task = "search"
[experts.face]
input = "similarity"
threshold = 0.8
"""
ANY_PORT = ("--listen", "http://127.0.0.1:0")
MARKUP = "<img src=x onerror=alert(1)>\"'&"


@contextmanager
def running(*arguments):
    """Yields the address that the command prints."""
    command = [sys.executable, "-m", "fusiond", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.terminate()
    assert process.returncode == 0


def come(daemon, attempt, name, score=0.9):
    """Returns the decision's id."""
    with daemon.reader(cursor="oldest", prefix=attempt) as reader, daemon.expert("face") as face:
        face.publish(attempt, candidates={name: score, "zed": 0.1}, gallery=2, end=True)
        return reader.read(30)[0].id


class Visitor:
    def __init__(self, link, tls=None):
        self.link, self.tls = urlsplit(link), tls
        self.origin = f"{self.link.scheme}://{self.link.netloc}"
        self.cookie = self.root = ""

    def ask(self, path, form=None, **headers):
        connection = (
            http.client.HTTPSConnection(self.link.netloc, context=self.tls)
            if self.tls
            else http.client.HTTPConnection(self.link.netloc)
        )
        headers = {"Cookie": self.cookie, "Origin": self.origin} | headers
        with closing(connection):
            method, body = ("GET", None) if form is None else ("POST", urlencode(form))
            connection.request(method, path, body, {k: v for k, v in headers.items() if v})
            response = connection.getresponse()
            response.text = response.read().decode()
        return response

    def log_in(self, secret=None):
        if secret:
            response = self.ask("/login", {"secret": secret})
        else:
            response = self.ask(f"/login?{self.link.query}")
        self.cookie = response.headers["Set-Cookie"].split(";")[0]
        self.root = response.headers["Location"]
        return response
