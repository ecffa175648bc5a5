"""The wire protocol, as docs/protocol.md gives it."""

import math
import re
import struct
from pathlib import Path
from random import Random

import msgpack
import pytest

from fusiond.columns.decisions import Reason
from fusiond.columns.records import Record
from fusiond.server.protocol.messages import Observe, Read
from fusiond_client.wire import MAX_BATCH_LENGTH, MAX_MESSAGE_BYTES, Code
from serving import site_for

DOCS = Path(__file__).parents[2] / "docs"
NAMED = {"score": None, "classes": ["impostor", "genuine"]}
GOOD = {"expert": "face", "attempt": "a", "score": 0.9}
ONE_EXPERT = "[experts.face]\n"


def numbered(seq, message=GOOD):
    return message | {"sender": "s", "seq": seq}


def pooled(site):
    site.advance(3)
    return {d["attempt"]: d["observations"] for d in site.decisions()}


def test_the_docs_name_every_field_code_and_reason():
    fields = (*Observe.__struct_fields__, *Read.__struct_fields__, *Record.__struct_fields__)
    page = (DOCS / "protocol.md").read_text()
    assert [name for name in (*fields, *Code) if not re.search(f'[`"]{name}[`"]', page)] == []
    page = (DOCS / "rules.md").read_text()
    assert [reason for reason in Reason if f"`{reason.name.lower()}`" not in page] == []


def test_a_decision_has_every_field(site):
    site.connect().tell(
        GOOD | {"claim": "ann", "end": True},
        {
            "expert": "voice",
            "attempt": "a",
            "posterior": [0.3, 0.7],
            "classes": ["impostor", "genuine"],
            "claim": "ann",
        },
        {"expert": "voice", "attempt": "a", "end": True},
    )
    assert site.decisions() == [
        {
            "id": 1,
            "time": site.wall,
            "expires": site.wall + 5,
            "attempt": "a",
            "claim": "ann",
            "outcome": "accept",
            "reason": "above_threshold",
            "winner": "genuine",
            "score": pytest.approx(0.8),
            "llr": None,
            "threshold": 0.5,
            "observations": 2,
            "policy": site.config.routes.hash,
            "policy_name": "default",
            "visit": 0,
            "needs": [],
            "experts": {
                "face": {"count": 1, "gated": 0, "pooled": 0.9},
                "voice": {"count": 1, "gated": 0, "pooled": 0.7},
            },
        }
    ]


def test_repeats_are_ignored_and_gaps_are_reported(site):
    sensor = site.connect()
    assert sensor.tell(numbered(1)) == [{"ack": 1}]
    assert sensor.tell(numbered(1)) == [{"ack": 1}]
    (gap,) = sensor.tell(numbered(3))
    assert (gap["error"], gap["expected"], gap["seq"]) == ("gap", 2, 3)
    assert sensor.tell(numbered(2), numbered(3))[-1] == {"ack": 3}
    assert pooled(site) == {"a": 3}


@pytest.mark.parametrize(
    ("change", "code", "named"),
    [
        ({"score": math.nan}, "bad_value", "NaN"),
        ({"score": math.inf}, "bad_value", "infinity"),
        ({"score": 1.5}, "bad_value", "probability"),
        ({"score": "high"}, "wrong_type", "score"),
        ({"score": True}, "wrong_type", "score"),
        ({"score": None}, "missing_field", "score"),
        ({"score": b"1234"}, "bad_value", "float64"),
        (NAMED | {"posterior": [0.2, 0.3, 0.5]}, "bad_value", "length"),
        (NAMED | {"posterior": [0.2, 0.3]}, "bad_value", "sum"),
        (NAMED | {"posterior": [math.nan, math.nan]}, "bad_value", "finite"),
        (NAMED | {"posterior": [-0.5, 1.5]}, "bad_value", "0 to 1"),
        (NAMED | {"posterior": [0.5, 0.5], "score": 0.5}, "bad_value", "both"),
        ({"score": None, "posterior": [0.5, 0.5]}, "missing_field", "classes"),
        ({"density": 2.0}, "bad_value", "density"),
        ({"quality": math.nan}, "bad_value", "quality"),
        ({"variance": -1}, "bad_value", "variance"),
        ({"expert": "fase"}, "unknown_expert", "'face'"),
        ({"scroe": 1}, "unknown_field", "'score'"),
        ({"attempt": 7}, "wrong_type", "attempt"),
        ({"attempt": ""}, "bad_value", "attempt"),
        ({"attempt": "é" * 200}, "too_large", "attempt"),
        ({"claim": "x" * 257}, "too_large", "claim"),
        ({"claim": "x" * MAX_MESSAGE_BYTES}, "too_large", "message"),
        ({"score": [0.5] * (MAX_BATCH_LENGTH + 1)}, "too_large", "batch"),
        ({"score": [0.5], "attempt": ["a", "b"]}, "bad_value", "length"),
        ({"time": 5.0}, "stale", "1800000000"),
        ({"time": math.nan}, "bad_value", "time"),
        ({"protocol": 2}, "unsupported", "protocol 1"),
    ],
)
def test_bad_input_is_named_uses_its_seq_and_costs_nothing_else(site, change, code, named):
    replies = site.connect().tell(numbered(1), numbered(2, GOOD | change), numbered(3))
    (error,) = (reply for reply in replies if "error" in reply)
    assert (error["error"], error["seq"], replies[-1]) == (code, 2, {"ack": 3})
    assert named in error["message"]
    assert pooled(site) == {"a": 2}


@pytest.mark.parametrize(
    "frame",
    [b"", b"\xc1", b"\x82\xa1a", b"\x01", b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\x80\x80"],
    ids=range(7),
)
def test_broken_messagepack(site, frame):
    replies = site.connect().tell(GOOD, frame, GOOD)
    assert [reply["error"] for reply in replies] == ["malformed"]
    assert pooled(site) == {"a": 2}


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("frames", [2, 3, 500])
def test_several_frames_get_an_error_and_do_not_upset_what_follows(site, frames, known):
    sensor = site.connect()
    if known:
        sensor.tell()
    sensor.socket.send_multipart([msgpack.packb(GOOD | {"attempt": "many"})] * frames)
    assert [reply["error"] for reply in sensor.tell(GOOD, GOOD)] == ["malformed"]
    assert pooled(site)["a"] == 2


@pytest.mark.parametrize("bad", [math.nan, 7.0, "seven", [0.5]])
def test_a_bad_row_costs_no_good_one(site, bad):
    batch = {"expert": "face", "attempt": ["a", "b", "c", "d"], "score": [0.5, bad, 1, bad]}
    error, ack = site.connect().tell(numbered(1, batch))
    assert (error["rows"], ack) == ([1, 3], {"ack": 1})
    assert pooled(site) == {"a": 1, "c": 1}


def test_batches_in_every_form_keep_their_order_among_singles():
    with site_for(ONE_EXPERT) as site:
        assert not site.connect().tell(
            GOOD | {"attempt": ["a", "b"]},
            GOOD | {"score": struct.pack("<2d", 0.1, 0.2), "time": site.wall},
            GOOD | {"attempt": "b", "end": True},
            GOOD | NAMED | {"attempt": ["b", "a"], "posterior": [[0, 1], [0.5, 0.5]]},
            GOOD | NAMED | {"posterior": struct.pack("<2d", 0.7, 0.3)},
            GOOD | {"score": [None, 1.0], "end": [True, False], "claim": [None, "ann"]},
            GOOD | {"attempt": [], "score": b""},
            GOOD,
        )
        found = {d["attempt"]: (d["observations"], d["score"]) for d in site.decisions()}
    assert found == {"b": (2, pytest.approx(0.9)), "a": (5, pytest.approx(0.4))}


def test_fields_that_the_policy_uses_are_mandatory():
    with site_for(ONE_EXPERT + 'min_density = 0.1\nversion = "v2"') as site:
        full = GOOD | {"density": 0.5, "version": "v2"}
        changes = [{"density": None}, {"version": None}, {"version": "v1"}, {}]
        replies = [site.connect().tell(full | change) for change in changes]
    codes = [[reply["error"] for reply in some] for some in replies]
    assert codes == [["missing_field"], ["wrong_version"], ["wrong_version"], []]


def test_reads_wait_filter_and_page():
    with site_for(ONE_EXPERT) as site:
        sensor, reader = site.connect(), site.connect()
        sensor.tell(GOOD | {"attempt": "door-1/0", "end": True})
        assert not reader.tell({"read": {"prefix": "door-1/", "wait_seconds": 30, "tag": 4}})
        site.advance(1)
        sensor.tell(GOOD | {"attempt": "door-2/1", "end": True})
        sensor.tell(GOOD | {"attempt": ["door-1/1", "door-10/1", "door-1/11"], "end": True})
        reply = reader.receive()
        assert [d["attempt"] for d in reply["decisions"]] == ["door-1/1", "door-1/11"]
        assert reply["tag"] == 4

        def ids(**read):
            return [d["id"] for d in reader.ask({"read": read})["decisions"]]

        for _ in ("from the cache", "from the store"):
            assert ids(after=reply["next"], wait_seconds=0.01) == []
            assert ids(after=0, attempt="door-1/1") == [3]
            assert ids(since=site.wall) == [2, 3, 4, 5]
            first = reader.ask({"read": {"after": 0, "limit": 3}})
            assert ids(after=first["next"]) == [4, 5]
            site.restart()
            reader = site.connect()


def test_a_cursor_from_another_store_is_refused(site):
    with site_for() as other:
        cursor = other.connect().ask({"read": {}})["next"]
    for after in (cursor, 5, "nonsense"):
        assert site.connect().ask({"read": {"after": after}})["error"] == "bad_cursor"


def test_a_burst_of_errors_is_not_dropped(site):
    replies = site.connect().tell(*(numbered(n, GOOD | {"score": 2}) for n in range(1, 901)))
    assert [reply["seq"] for reply in replies if "error" in reply] == list(range(1, 901))


def _random_value(random, depth=0):
    plain = [None, True, 0, -1, 1, 2**64 - 1, 0.5, 1e308, math.nan, -math.inf, "", "face", "a"]
    plain += [b"", bytes(8), bytes(16), b"\xff" * 16, msgpack.ExtType(5, b"x"), {}, [0.5, 0.5]]
    plain += [msgpack.Timestamp(2**62), {"after": 0}, {1: 2}]
    if depth < 2 and random.random() < 0.3:
        return [_random_value(random, depth + 1) for _ in range(random.randint(0, 2))]
    return random.choice(plain)


@pytest.mark.parametrize("policy", ["", '[fusion]\nclasses = ["ann", "bo"]\npool = "quality"\n'])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_fuzzing_the_decoder_stops_nothing(policy):
    random, names = Random(1), [*Observe.__struct_fields__, "read", "ping", "status", "x"]
    seeds = [GOOD, GOOD | {"attempt": ["a", "b"]}, {"expert": "face", "attempt": "a", "quality": 1}]
    with site_for(policy + ONE_EXPERT) as site:
        sensor, codes = site.connect(), set()
        for _ in range(60):
            for _ in range(100):
                changes = {random.choice(names): _random_value(random) for _ in range(2)}
                if random.random() < 0.1:
                    changes = {
                        "read": {random.choice(Read.__struct_fields__): _random_value(random)}
                    }
                base = {} if "read" in changes else random.choice(seeds)
                frame = bytearray(msgpack.packb(base | changes))
                if random.random() < 0.3:
                    frame[random.randrange(len(frame))] = random.randrange(256)
                sensor.send(bytes(frame))
            codes |= {reply.get("error") for reply in sensor.tell()}
            site.advance(0.5)
        assert codes >= {"malformed", "wrong_type", "bad_value", "unknown_field", "missing_field"}
        assert "pong" in site.connect().ask({"ping": 1})


@pytest.mark.parametrize("seed", range(8))
def test_rows_count_the_same_in_any_mix_of_message_shapes(seed):
    random, messages, good, bad = Random(seed), [], {}, set()

    def spelled(values):
        shapes = [values]
        shapes += values[:1] * (len(set(values)) == 1)
        if all(type(value) is float for value in values):
            shapes.append(struct.pack(f"<{len(values)}d", *values))
        return random.choice(shapes)

    for seq in range(1, 120):
        size, single = random.choice([(1, True), (1, False), (3, False), (40, False)])
        attempts = random.choices("abcd", k=size)
        scores = random.choices([0.25, 0.75, math.nan], [5, 5, 1], k=size)
        densities = random.choices(random.choice([[None], [0.5], [0.01, 0.5, None]]), k=size)
        fields = {"score": scores, "density": densities}
        fields = {name: v[0] if single else spelled(v) for name, v in fields.items()}
        fields["attempt"] = attempts[0] if single else attempts
        messages.append(numbered(seq, {"expert": "face"} | fields))
        for row, (attempt, score) in enumerate(zip(attempts, scores, strict=True)):
            if math.isnan(score):
                bad.add((seq, None if single else row))
            else:
                good.setdefault(attempt, []).append(score)
    with site_for(ONE_EXPERT) as site:
        errors = [reply for reply in site.connect().tell(*messages) if "error" in reply]
        site.advance(3)
        scored = {d["attempt"]: d["score"] for d in site.decisions()}
    assert {(error["seq"], row) for error in errors for row in error.get("rows", [None])} == bad
    assert scored == pytest.approx({a: sum(scores) / len(scores) for a, scores in good.items()})


@pytest.mark.parametrize(
    "request_",
    [
        {"read": {"limit": 0, "tag": 5}},
        {"read": {"attempt": "x" * 1000, "ticket": "t", "tag": 5}},
        {"read": {"tag": 5}, "protocol": 9},
        {"confirm": {"attempt": "door", "tag": 5}},
    ],
)
def test_a_request_that_cannot_be_decoded_gets_its_tag_back(request_):
    with site_for() as site:
        (reply,) = site.connect().tell(request_)
    assert ("error" in reply, reply["tag"]) == (True, 5)
