"""Class names on the wire, and the code that each kind of mistake gets."""

import struct

import msgpack
import numpy as np
import pytest

from fusiond.columns.batch import Batch
from fusiond.policy.routes import Route, Routes
from fusiond.policy.schema import Expert, Policy
from fusiond.server.protocol import messages
from fusiond.server.protocol.decoding import Flawed, decode_other
from fusiond.server.protocol.messages import Refusal
from fusiond.server.protocol.widths import Widths
from one_round import tell_in_one_round
from serving import site_for

PEOPLE = '[fusion]\nclasses = ["ann", "bo", "cy"]\n[experts.face]\n'
GOOD = {"expert": "face", "attempt": "a", "score": 0.9}


def opinion(attempt, posterior, classes):
    fields = {"attempt": attempt, "posterior": posterior, "classes": classes}
    return {"expert": "face", "end": True} | fields


def test_each_field_of_an_observation_has_a_kind():
    kinds = {*messages.NAME_FIELDS, *messages.ROW_FIELDS, *messages.ENVELOPE_FIELDS}
    assert kinds == set(messages.Observe.__struct_fields__)


def test_a_posterior_is_read_by_its_class_names_in_every_shape():
    first = [0.8, 0.15, 0.05]
    turned = ["bo", "cy", "ann"]
    with site_for(PEOPLE) as site:
        errors = site.connect().tell(
            opinion("single", first, turned),
            opinion("unnamed", first, None),
            opinion("other order", first, ["cy", "ann", "bo"]),
            opinion(["lists"], [first], turned),
            opinion(["packed"], struct.pack("<3d", *first), turned),
            opinion(["rescued", 7], [first, first], turned),
        )
        winners = {decision["attempt"]: decision["winner"] for decision in site.decisions()}
    refused = {error["error"]: error.get("rows") for error in errors}
    assert refused == {"wrong_type": [1], "missing_field": None}
    expected = dict.fromkeys(["single", "lists", "packed", "rescued"], "bo")
    assert winners == expected | {"other order": "cy"}


def test_genuine_is_found_by_name():
    with site_for("[experts.face]") as site:
        site.connect().tell(
            opinion("member", [0.9, 0.1], ["genuine", "impostor"]),
            opinion("spoof", [0.1, 0.9], ["bonafide", "spoof"]),
        )
        assert [decision["outcome"] for decision in site.decisions()] == ["accept", "reject"]


@pytest.mark.parametrize(
    ("policy", "posterior", "classes"),
    [
        (PEOPLE, [0.8, 0.1, 0.1], ["ann", "bo", "di"]),
        (PEOPLE, [0.8, 0.1, 0.1], ["ann", "bo", "bo"]),
        (PEOPLE, [0.8, 0.1, 0.1], []),
        (PEOPLE, [0.8, 0.2], ["ann", "bo"]),
        ("[experts.face]", [0.1, 0.9], ["cat", "dog"]),
        ("[experts.face]", [0.1, 0.9], ["impostor", "genuine", "spoof"]),
    ],
)
def test_class_names_in_doubt_are_refused(policy, posterior, classes):
    with site_for(policy) as site:
        (error,) = site.connect().tell(opinion("a", posterior, classes))
        assert (error["error"], error["message"].split()[0]) == ("bad_value", "classes")
        site.advance(5)
        assert site.decisions() == []


@pytest.mark.parametrize(
    ("message", "code", "named"),
    [
        ({"attempt": "a"}, "missing_field", "expert"),
        (GOOD | {"seq": 0}, "bad_value", "seq"),
        (GOOD | {"seq": "1"}, "wrong_type", "seq"),
        (GOOD | {"classes": "ann"}, "wrong_type", "classes"),
        (GOOD | {"classes": [1, 2]}, "wrong_type", "classes"),
        (GOOD | {5: 1}, "wrong_type", "name"),
        (GOOD | {"a, got `key`": 1}, "unknown_field", "got"),
        ({"read": 5}, "wrong_type", "read"),
        ({"read": {"limit": 0}}, "bad_value", "read.limit"),
        ({"read": {"wait_seconds": 61}}, "bad_value", "read.wait_seconds"),
        ({"read": {"prefix": "x" * 257}}, "too_large", "read.prefix"),
        ({"read": {"prefx": ""}}, "unknown_field", "'prefix'"),
        ({"status": False}, "bad_value", "status"),
    ],
)
def test_each_mistake_has_its_code(message, code, named):
    try:
        flawed = decode_other(
            msgpack.packb(message),
            Widths(Routes([Route("default", "", Policy({"face": Expert()}))])),
        )
        assert isinstance(flawed, Flawed)
        refusal = flawed.refusals[0][0]
    except Refusal as raised:
        refusal = raised
    assert refusal.code == code
    assert named in refusal.message


def test_observations_with_and_without_rarer_fields_keep_their_order_and_their_values():
    row = {"expert": "face", "attempt": "door"}
    messages = [
        row | {"score": 0.1},
        row | {"score": 0.2, "quality": 2.0},
        row | {"score": 0.3},
        row | {"score": [0.4, 0.5]},
        row | {"score": 0.6, "quality": 6.0},
    ]
    with site_for() as site:
        assert tell_in_one_round(site.connect(), *messages) == []
        stored = Batch.join([entry.batch for entry in site.daemon._backend._store.entries()])
    assert stored.score.tolist() == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
    assert np.nan_to_num(stored.quality).tolist() == [0, 2, 0, 0, 0, 6]
