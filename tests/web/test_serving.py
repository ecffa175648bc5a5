"""`fusiond web` over real sockets: who gets in, and what bad input is told."""

import ssl
import subprocess

import pytest

from commands import json_from, needs, refusal
from fusiond_client.testing import ThrowawayDaemon
from rig import Nats, eventually
from web.running import ANY_PORT, MARKUP, SEARCH, Visitor, come, running

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def served():
    with ThrowawayDaemon(SEARCH) as daemon:
        visit = come(daemon, MARKUP, MARKUP)
        (daemon.folder / f"{visit}.jpg").write_text("picture")
        with running("web", "-c", daemon.config, "--snapshots", daemon.folder, *ANY_PORT) as link:
            visitor = Visitor(link)
            visitor.log_in()
            yield daemon, visitor, f"{visitor.root}visits/{visit}"


def locked(daemon):
    return [shut["name"] for shut in json_from("lock", "-c", daemon.config)]


@slow
@pytest.mark.parametrize("cookie", ["", "fusiond=wrong", "fusiond=\xe9"])
def test_nothing_is_shown_or_done_without_the_secret(served, cookie):
    daemon, visitor, visit = served
    for path, form in [
        ("/", None),
        ("/login?secret=wrong%C3%A9", None),
        ("/login", {"secret": ""}),
        (visitor.root, None),
        (visit, None),
        (f"{visit}/picture", None),
        (f"{visit}/label", {"answer": "attack:"}),
        (f"{visitor.root}locks", {"lock": "ann"}),
    ]:
        response = visitor.ask(path, form, Cookie=cookie)
        assert response.status == 401
        assert "onerror" not in response.text and visitor.root[:-1] not in response.text
    assert not locked(daemon)


@slow
def test_only_the_pages_own_forms_act(served):
    daemon, visitor, _ = served
    locks = f"{visitor.root}locks"
    for origin in ("", "null", "http://127.0.0.1:1", "https://example.org"):
        assert visitor.ask(locks, {"lock": "ann"}, Origin=origin).status == 403
    assert visitor.ask(f"{locks}?lock=ann").status == 405
    assert not locked(daemon)
    back = visitor.ask(locks, {"lock": "ann"}, Referer="https://example.org/")
    assert back.headers["Location"] == visitor.origin + visitor.root
    assert locked(daemon) == ["ann"]
    visitor.ask(locks, {"unlock": "ann"})
    assert not locked(daemon)
    assert f"Path={visitor.root[:-1]};" in visitor.log_in().headers["Set-Cookie"]
    assert "frame-ancestors 'none'" in back.headers["Content-Security-Policy"]


@slow
def test_names_stay_text(served):
    _, visitor, visit = served
    for path in (visitor.root, visit, f"{visitor.root}?person=%22%3E%3Cimg+src%3Dx"):
        html = visitor.ask(path).text
        assert "&lt;img src=x" in html and "<img src=x" not in html
    assert visitor.ask(f"{visit}/picture").text == "picture"


@slow
@pytest.mark.parametrize(
    ("path", "form", "status", "cause"),
    [
        ("?day=yesterday", None, 400, "YYYY-MM-DD"),
        ("?day=9999-12-31", None, 400, "year"),
        ("?before=x", None, 400, "a number"),
        ("?outcome=maybe", None, 400, "undecided"),
        ("visits/99999999999999999999", None, 404, "pruned or forgotten"),
        ("visits/1/label", {"answer": "genuin:"}, 400, "genuine"),
        ("visits/1/label", {"answer": "genuine:", "name": "unknown"}, 400, "nobody"),
        ("locks", {"lock": " "}, 400, "name"),
        ("locks", {"lock": "x" * 20_000}, 413, "larger"),
    ],
)
def test_bad_input_is_told_its_cause(served, path, form, status, cause):
    _, visitor, _ = served
    response = visitor.ask(visitor.root + path, form)
    assert response.status == status and cause in response.text


def test_beyond_loopback_it_needs_tls(site):
    message = refusal("web", "-c", site.config_path, "--listen", "http://0.0.0.0:0")
    assert "https://" in message


@slow
@needs("openssl")
def test_with_tls_and_a_lasting_secret_it_waits_for_a_daemon_that_has_never_run(tmp_path):
    pem, secret = tmp_path / "both.pem", tmp_path / "secret"
    secret.write_text("s" * 32 + "\n")
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    daemon = ThrowawayDaemon(SEARCH)
    options = ["--listen", "https://127.0.0.1:0", "--certificate-file", pem]
    with running("web", "-c", daemon.config, "--secret-file", secret, *options) as link:
        assert "secret" not in link
        visitor = Visitor(link, ssl.create_default_context(cafile=pem))
        assert "Secure" in visitor.log_in("s" * 32).headers["Set-Cookie"]
        html = visitor.ask(visitor.root).text
        assert "cannot be read" in html and "not answering" in html
        with daemon:
            assert "Nobody has come yet" in visitor.ask(visitor.root).text


@slow
@needs("nats-server")
def test_it_follows_a_cluster():
    with (
        Nats(1) as nats,
        ThrowawayDaemon(SEARCH + nats.section(more="partitions = 3")) as daemon,
        running("web", "-c", daemon.config, *ANY_PORT) as link,
    ):
        visitor = Visitor(link)
        visitor.log_in()
        for count, name in enumerate(["ann", "bo"], 1):
            visit = f"{visitor.root}visits/{come(daemon, f'{name}s door', name)}"
            assert visitor.ask(visitor.root).text.count("<article") == count
            assert visitor.ask(f"{visit}/label", {"answer": f"genuine:{name}"}).status == 303
            html = visitor.ask(visit).text
            assert 'aria-pressed="true"' in html and "<circle" in html


@slow
def test_the_demo_needs_no_set_up():
    with running("demo", "--web") as link:
        visitor = Visitor(link)
        visitor.log_in()
        eventually(lambda: "Accepted as Ann" in visitor.ask(visitor.root).text)
