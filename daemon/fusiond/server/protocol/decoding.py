"""From a frame's bytes to a typed message, or to what is wrong with it. Nothing here has state.

There are three ways through, from the fastest to the slowest. `decode_single` takes a sound single
observation, and `decode_usual_single` takes most of those sooner. Whatever they will not take goes
to `decode_other`, which tries for a ping, a read, logins or a sound batch. Only if that fails is
the frame read as a plain map, to find another request or to name each mistake.
Just after a batch another is likely, so `decode_batch` is tried before them all.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from fusiond.fusion.validity import posterior_length_message
from fusiond.limits import MAX_BATCH_NUMBERS
from fusiond.server.protocol.logins import Verify
from fusiond.server.protocol.messages import (
    NO_POLICY,
    NUMBER_FIELDS,
    REQUESTS,
    ROW_FIELDS,
    Many,
    Refusal,
    Request,
    Seq,
    Single,
    UsualSingle,
)
from fusiond.server.protocol.mistakes import convert
from fusiond.server.protocol.numbered import spelled_out
from fusiond.server.protocol.packed_lists import PackedLists
from fusiond.server.protocol.widths import FLOAT_BYTES, Widths
from fusiond_client.wire import MAX_BATCH_LENGTH, MAX_MESSAGE_BYTES, PROTOCOL_VERSION, Code

UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
decode_usual_single = msgspec.msgpack.Decoder(UsualSingle).decode
decode_single = msgspec.msgpack.Decoder(Single).decode

_decode_many = msgspec.msgpack.Decoder(Many).decode
_decode_request = msgspec.msgpack.Decoder(Request).decode
_decode_verify = msgspec.msgpack.Decoder(Verify).decode
_LONGEST_USUAL_REQUEST_BYTES = 512
_PACKABLE = (*NUMBER_FIELDS, "posterior")
_row_values = attrgetter(*ROW_FIELDS)


class SoundBatch(msgspec.Struct, gc=False):
    message: Many
    length: int  # of each of its lists


class Flawed(NamedTuple):
    """An observation with mistakes in it. It still uses up its seq, and its good rows count."""

    sender: str | None
    seq: int | None
    good: dict[int, Single]  # by their place in the batch
    refusals: list[tuple[Refusal, list[int]]]  # with the places of the rows, or none for all


class _Envelope(msgspec.Struct):
    sender: str | None = None
    seq: Seq | None = None


def decode_batch(frame: bytes, widths: Widths) -> SoundBatch | None:
    """None unless it is a sound batch with rows, which `decode_single` would not take."""
    if len(frame) > MAX_MESSAGE_BYTES:
        return None
    try:
        many = _decode_many(frame)
        length = _common_length(_row_values(many), many.attempt, widths)
    except (*UNDECODABLE, Refusal):
        return None
    return SoundBatch(many, length) if length else None


def _usual_request(frame: bytes) -> Request | None:
    """None unless it is a sound ping or read."""
    if len(frame) > _LONGEST_USUAL_REQUEST_BYTES:
        return None
    try:
        request = _decode_request(frame)
    except UNDECODABLE:
        return None
    return None if request.ping is None and request.read is None else request


def decode_other(frame: bytes, widths: Widths) -> SoundBatch | Flawed | Request | Verify:
    """Raises Refusal for a frame that has no place in any sender's sequence."""
    if not frame:
        raise Refusal(Code.MALFORMED, "a message must be one frame, and not empty")
    if len(frame) > MAX_MESSAGE_BYTES:
        refusal = Refusal(Code.TOO_LARGE, f"the message is larger than {MAX_MESSAGE_BYTES} bytes")
        envelope = _envelope(frame)
        if envelope.seq is None:
            raise refusal.copy()
        return Flawed(envelope.sender, envelope.seq, {}, [(refusal, [])])
    request = _usual_request(frame)
    if request is not None:
        return request
    with suppress(*UNDECODABLE):
        return _decode_verify(frame)
    try:
        many = _decode_many(frame)
        length = _common_length(_row_values(many), many.attempt, widths)
    except (*UNDECODABLE, Refusal):
        return _decode_slowly(frame, widths)
    return SoundBatch(many, 1 if length is None else length)


def decode_map(frame: bytes) -> dict[Any, Any]:
    try:
        message = msgspec.msgpack.decode(frame)
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise Refusal(Code.MALFORMED, f"broken MessagePack: {str(error)[:200]}") from None
    if not isinstance(message, dict):
        raise Refusal(Code.MALFORMED, "a message must be a MessagePack map")
    return message


def _decode_slowly(frame: bytes, widths: Widths) -> Flawed | Request:
    message = decode_map(frame)
    if any(name in message for name in REQUESTS):
        return _request(message)
    envelope = _envelope(frame)
    try:
        _check_protocol(message)
        if "verify" in message:
            convert(message, Verify)
        good, refusals = _take_apart(spelled_out(message), widths)
    except Refusal as refusal:
        return Flawed(envelope.sender, envelope.seq, {}, [(refusal.copy(), [])])
    return Flawed(envelope.sender, envelope.seq, good, refusals)


def _request(message: dict[Any, Any]) -> Request:
    try:
        _check_protocol(message)
        return convert(message, Request)
    except Refusal as refusal:
        # An error with no tag would be taken for one about all of the connection's reads.
        asked = message.get("read") or message.get("confirm")
        tag = asked.get("tag") if type(asked) is dict else None
        raise Refusal(refusal.code, refusal.message, tag if type(tag) is int else None) from None


def _envelope(frame: bytes) -> _Envelope:
    """A bad message's sender and seq, if they can be read. Its other fields are skipped."""
    try:
        return msgspec.msgpack.decode(frame, type=_Envelope)
    except UNDECODABLE:
        return _Envelope()


def _check_protocol(message: dict[Any, Any]) -> None:
    if message.get("protocol") not in (None, PROTOCOL_VERSION):
        raise Refusal(Code.UNSUPPORTED, f"this daemon speaks protocol {PROTOCOL_VERSION}")


def _common_length(values: Iterable[Any], attempts: object, widths: Widths) -> int | None:
    """Of the values of ROW_FIELDS, in that order. None if none of them is a list."""
    lengths = {}
    for name, value in zip(ROW_FIELDS, values):  # noqa: B905 (`strict` is slow to pass)
        if value is None:
            continue
        kind = type(value)
        if kind is list:
            lengths[name] = len(value)
        elif kind is bytes and name == "posterior":
            lengths[name] = _packed_posteriors(value, attempts, widths)
        elif kind is bytes and name in _PACKABLE:
            lengths[name] = _packed_numbers(name, value)
        elif kind is PackedLists:
            lengths[name] = len(_checked(value).lengths)
    if not lengths:
        return None
    distinct = set(lengths.values())
    length = max(distinct)
    longest = MAX_BATCH_LENGTH
    if length * widths.widest > MAX_BATCH_NUMBERS:
        longest = min(longest, MAX_BATCH_NUMBERS // (widths.classes_of(attempts) or 1))
    if length > longest:
        raise Refusal(Code.TOO_LARGE, f"the batch is longer than {longest} observations")
    if len(distinct) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in lengths.items())
        raise Refusal(Code.BAD_VALUE, f"the lists of a batch must be of one length, but {listed}")
    return length


def _checked(column: PackedLists) -> PackedLists:
    mistake = column.mistake()
    if mistake:
        raise Refusal(Code.BAD_VALUE, mistake)
    return column


def _packed_numbers(name: str, packed: bytes) -> int:
    length, rest = divmod(len(packed), FLOAT_BYTES)
    if rest:
        raise Refusal(Code.BAD_VALUE, f"{name} as bytes needs {FLOAT_BYTES} for each float64")
    return length


def _packed_posteriors(packed: bytes, attempts: object, widths: Widths) -> int:
    """How many there are. Bytes do not show where a row ends, so the attempts have to."""
    numbers = _packed_numbers("posterior", packed)
    rows = len(attempts) if isinstance(attempts, list) else 0
    if 0 < rows <= numbers and not numbers % rows:
        return rows  # admission checks each row's width against its own policy
    classes = widths.classes_of(attempts)
    if numbers and not classes:
        raise Refusal(Code.BAD_VALUE, NO_POLICY)
    length, rest = divmod(numbers, classes or 1)
    if rest:
        raise Refusal(Code.BAD_VALUE, posterior_length_message(classes))
    return length


def _take_apart(
    message: dict[Any, Any], widths: Widths
) -> tuple[dict[int, Single], list[tuple[Refusal, list[int]]]]:
    """Check a batch one row at a time, so that a wrong type in one row costs no other."""
    fields = {name: message.get(name) for name in ROW_FIELDS}
    if _is_packed(fields["candidates"]):
        fields["candidates"] = _checked(convert(message["candidates"], PackedLists)).as_maps()
    if _is_one_posterior(fields["posterior"]):
        del fields["posterior"]
    length = _common_length(map(fields.get, ROW_FIELDS), fields["attempt"], widths)
    if length is None:
        return {0: convert(message, Single)}, []
    if "posterior" not in fields:
        raise Refusal(Code.WRONG_TYPE, "in a batch, posterior must be a list of lists")
    if type(fields["candidates"]) is dict:
        raise Refusal(Code.WRONG_TYPE, "in a batch, candidates must be a list of maps")

    lists = {name: value for name, value in fields.items() if type(value) is list}
    for name in _PACKABLE:
        packed = fields[name]
        if type(packed) is bytes:
            shape = (length, -1) if name == "posterior" and length else (length,)
            lists[name] = np.frombuffer(packed, "<f8").reshape(shape).tolist()

    # What is wrong outside the lists is wrong with the whole message.
    shared = message | dict.fromkeys(lists)
    if "attempt" in lists:
        shared["attempt"] = ""
    checked = convert(shared, Single)

    good = {}
    bad = defaultdict(list)
    for place, values in enumerate(zip(*lists.values(), strict=True)):
        own = dict(zip(lists, values, strict=True))
        try:
            row = convert({"expert": "", "attempt": ""} | own, Single)
        except Refusal as refusal:
            bad[refusal.code, refusal.message].append(place)
        else:
            changes = {name: getattr(row, name) for name in own}
            good[place] = msgspec.structs.replace(checked, **changes)
    return good, [(Refusal(*cause), places) for cause, places in bad.items()]


def _is_packed(candidates: object) -> bool:
    return type(candidates) is dict and type(candidates.get("lengths")) is bytes


def _is_one_posterior(value: object) -> bool:
    """Whether it is a list of numbers, as against a list with a posterior or nil for each row."""
    if type(value) is not list or any(type(item) is list for item in value):
        return False
    return not value or any(item is not None for item in value)
