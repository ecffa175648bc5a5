"""The parts of the bridges that touch no network."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusiond.bridges import doors
from fusiond.bridges.address import HTTP, MQTT, Security, parse_address
from fusiond.bridges.doors import Doors, configured_doors
from fusiond.bridges.topics import Topics
from fusiond.bridges.webhook import signing_key
from fusiond.config import Settings
from fusiond.errors import InputError


@pytest.mark.parametrize(
    ("url", "schemes", "cause"),
    [
        ("mqtt://broker.invalid", MQTT, "plain text"),
        ("http://localhost.invalid/hunter2", HTTP, "plain text"),
        ("http://127.0.0.1@hooks.invalid/hunter2", HTTP, "plain text"),
        ("mqtts://me:hunter2@localhost", MQTT, "--secret-file"),
        ("https://localhost:hunter2/", HTTP, "must be https://"),
        ("https://localhost/hunter2", MQTT, "must be mqtts://"),
        ("hunter2", HTTP, "must be https://"),
    ],
)
def test_an_unsafe_or_wrong_url_is_refused_and_not_repeated(url, schemes, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        parse_address(url, schemes, Security())
    assert "hunter2" not in str(refusal.value)


def test_plain_text_is_for_loopback_or_those_who_ask():
    assert parse_address("mqtt://[::1]", MQTT, Security()).port == 1883
    assert not parse_address("mqtt://broker.invalid", MQTT, Security(allow_plain_text=True)).tls
    assert parse_address("MQTTS://broker.invalid", MQTT, Security()).tls.check_hostname


@pytest.mark.parametrize("secret", [b"", b"short", b"whsec_not base64 at all, but long"])
def test_a_weak_or_garbled_secret_is_refused(secret):
    with pytest.raises(InputError, match="the secret"):
        signing_key(secret)


@given(st.lists(st.text() | st.text("/%2F+#~"), min_size=2, max_size=2, unique=True))
def test_no_door_reaches_another_topic(names):
    first, second = (Topics().decisions(name) for name in names)
    assert first != second
    assert first.isprintable()
    assert not {"+", "#"} & set(first)


def test_doors_come_from_the_policies_and_are_remembered_up_to_a_limit(tmp_path, monkeypatch):
    policies = {"lab": {"prefix": "site/lab/"}, "shed": {"prefix": "shed"}}
    assert configured_doors(Settings(stated={"policies": policies}), "") == ["site/lab", "shed"]
    assert configured_doors(Settings(stated={"policies": policies}), "site/") == ["site/lab"]
    monkeypatch.setattr(doors, "MAX_REMEMBERED_DOORS", 2)
    known = Doors(["lab"], tmp_path / "doors.json")
    assert [known.learn(door) for door in ("lab", "a", "a", "b", "c")] == [0, 1, 0, 1, 0]
    assert list(Doors([], tmp_path / "doors.json")) == ["a", "b"]
