"""Entries and decisions as bytes: MessagePack of whole columns, behind a CRC-32.

Every stored name is written out in this file, beside the attribute that it holds. The names are
the format: renaming an attribute changes one side only, and old stores still open.
"""

import zlib
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import numpy as np

from fusiond.columns.arrays import Column, Ints, objects
from fusiond.columns.batch import NOTHING, Batch, Coded
from fusiond.columns.decisions import DEFAULT_ROUTE, Decisions, Legend, Reason
from fusiond.errors import StoreError
from fusiond.policy.schema import Policy
from fusiond.timeline.entries import Entry

_encode = msgspec.msgpack.Encoder().encode
_CHECKSUM_BYTES = 4

# The stored name of each thing that a window says of itself, and the engine's name for it.
_WINDOW_STATE = {
    "opened": "opened",
    "serial": "serial",
    "due": "due",
    "last_outcome": "last_outcome",
    "accepted_since": "accepted_since",
    "presence": "presence",
    "step": "step",
    # Only an earlier release wrote these.
    "ends": "ends",
    "claimed": "claimed",
    "visitor": "visitor",
    "visit_until": "visit_until",
}
_STORED_WINDOW_STATE = {name: stored for stored, name in _WINDOW_STATE.items()}


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "little")


def with_checksum(body: bytes) -> bytes:
    return body + _checksum(body)


def checked(blob: bytes) -> memoryview:
    """SQLite has no checksums, and one flipped bit in a score could open a door."""
    body = memoryview(blob)[:-_CHECKSUM_BYTES]
    if _checksum(body) != blob[-_CHECKSUM_BYTES:]:
        raise StoreError("the store is damaged: a record fails its checksum")
    return body


def seal(value: object) -> bytes:
    return with_checksum(_encode(value))


def unseal(blob: bytes) -> Any:
    return msgspec.msgpack.decode(checked(blob))


def _pack(column: Column | Coded) -> object:
    if isinstance(column, Coded):
        if len(column.names) == 1 and column.codes.ndim == 1 and not np.count_nonzero(column.codes):
            return {"names": column.names, "rows": len(column.codes)}
        narrowest = np.min_scalar_type(-len(column.names) - 1)
        return {"names": column.names, "codes": _pack(column.codes.astype(narrowest))}
    if column.dtype.hasobject:
        return {"items": column.tolist()}
    # Flat, since a view of no rows or no columns cannot be read as bytes.
    return column.dtype.str, column.shape, column.ravel().data


def _unpack(packed: Any) -> Any:
    if isinstance(packed, list):
        dtype, shape, data = packed
        return np.frombuffer(data, dtype).reshape(shape)
    if "items" in packed:
        return objects(packed["items"])
    if "rows" in packed:
        return Coded(packed["names"], np.zeros(packed["rows"], np.int32))
    return Coded(packed["names"], _unpack(packed["codes"]).astype(np.int32))


def pack_columns(columns: dict[str, Any]) -> dict[str, object]:
    """A column that is None is left out."""
    return {name: _pack(column) for name, column in columns.items() if column is not None}


def unpack_columns(packed: dict[str, Any]) -> dict[str, Any]:
    return {name: _unpack(column) for name, column in packed.items()}


def encode_batch(batch: Batch) -> object:
    if not len(batch):
        return None
    columns = {
        "attempt": batch.attempt,
        "expert": batch.expert,
        "score": batch.score,
        "posterior": batch.posterior,
        "density": batch.density,
        "quality": batch.quality,
        "variance": batch.variance,
        "end": batch.end,
        "claim": batch.claim,
        "key": batch.key,
        "time": batch.time,
        "age": batch.age,
        "gallery": batch.gallery,
        "candidate": batch.candidate,
        "candidate_score": batch.candidate_score,
        "version": batch.version,
        "confirms": batch.confirms,
    }
    return pack_columns(columns)


def decode_batch(packed: Any) -> Batch:
    if not packed:
        return NOTHING
    columns = unpack_columns(packed)
    return Batch(
        attempt=columns["attempt"],
        expert=columns["expert"],
        score=columns["score"],
        posterior=columns.get("posterior"),
        density=columns.get("density"),
        quality=columns.get("quality"),
        variance=columns.get("variance"),
        end=columns.get("end"),
        claim=columns.get("claim"),
        key=columns.get("key"),
        time=columns.get("time"),
        age=columns.get("age"),
        gallery=columns.get("gallery"),
        candidate=columns.get("candidate"),
        candidate_score=columns.get("candidate_score"),
        version=columns.get("version"),
        confirms=columns.get("confirms"),
    )


def encode_entry(entry: Entry) -> bytes:
    states = {_STORED_WINDOW_STATE[name]: column for name, column in entry.marks.items()}
    record = {
        "now": entry.now,
        "until": entry.until,
        "wall_offset": entry.wall_offset,
        "policy": entry.policy,
        "first_row": entry.first_row,
        "first_id": entry.first_id,
        "delay": entry.delay,
        "batch": encode_batch(entry.batch),
        "marks": pack_columns(states),
        "voids": entry.voids,
    }
    if entry.route != DEFAULT_ROUTE:
        record["route"] = entry.route
    if entry.retires:
        record["retires"] = True
    if entry.fates is not None:
        record["fates"] = _pack(entry.fates)
    if entry.interrupted:
        record["interrupted"] = entry.interrupted
    return seal(record)


def decode_entry(blob: bytes) -> Entry:
    record = unseal(blob)
    states = unpack_columns(record["marks"])
    return Entry(
        now=record["now"],
        until=record["until"],
        wall_offset=record["wall_offset"],
        policy=record["policy"],
        first_row=record["first_row"],
        first_id=record["first_id"],
        delay=record["delay"],
        batch=decode_batch(record["batch"]),
        marks={_WINDOW_STATE[stored]: column for stored, column in states.items()},
        voids=[(Reason(reason), windows) for reason, windows in record["voids"]],
        route=record.get("route", DEFAULT_ROUTE),
        retires=record.get("retires", False),
        fates=_unpack(record["fates"]) if "fates" in record else None,
        interrupted=record.get("interrupted", {}),
    )


def encode_decisions(decisions: Decisions) -> bytes:
    columns = {
        "reason": decisions.reason,
        "claim": decisions.claim,
        "winner": decisions.winner.astype(np.int32),
        "score": decisions.score,
        "llr": decisions.llr,
        "threshold": decisions.threshold,
        "stay_threshold": decisions.stay_threshold,
        "holds": decisions.holds,
        "observations": decisions.observations.astype(np.int32),
        "count": decisions.count.astype(np.int32),
        "gated": decisions.gated.astype(np.int32),
        "pooled": decisions.pooled,
        "id": decisions.id,
        "attempt": decisions.attempt,
        "time": decisions.time,
        "window": decisions.window,
        "start": decisions.start,
        "rows": decisions.rows.astype(np.int32),
        "look": decisions.look,
        "person": decisions.person,
        "visit": None if decisions.legend.by_earlier_release else decisions.visit,
        "earliest_age": decisions.earliest_age if decisions.earliest_age.any() else None,
    }
    record = {"policy": decisions.legend.policy, "columns": pack_columns(columns)}
    if decisions.legend.route != DEFAULT_ROUTE:
        record["route"] = decisions.legend.route
    return seal(record)


def decode_decisions(blob: bytes, policies: Callable[[str], Policy]) -> Decisions:
    return _decisions(unseal(blob), policies)


def decode_pages(
    blobs: Iterable[bytes], policies: Callable[[str], Policy]
) -> tuple[list[Decisions], Ints]:
    """Those that are alike are joined while still packed, which spares an array for each column.

    Also returns the number of each decision's blob, group after group.
    """
    alike: dict[tuple[object, ...], tuple[dict[str, Any], list[int]]] = {}
    for number, record in enumerate(map(unseal, blobs)):
        columns = record["columns"]
        dtypes = [column[0] for column in columns.values() if isinstance(column, list)]
        kind = (record["policy"], record.get("route"), *columns, *dtypes)
        if kind not in alike:
            alike[kind] = record | {"columns": {n: _emptied(c) for n, c in columns.items()}}, []
        joined, numbers = alike[kind]
        for held, column in zip(joined["columns"].values(), columns.values(), strict=True):
            if isinstance(column, list):
                held[2] += column[2]
            else:
                held["items"] += column["items"]
        _, (rows,), _ = columns["id"]
        numbers += [number] * rows
    groups = [_decisions(joined, policies) for joined, _ in alike.values()]
    return groups, np.concatenate([numbers for _, numbers in alike.values()])


def _emptied(packed: Any) -> Any:
    """A packed column with no rows, to which any number may be added."""
    if isinstance(packed, list):
        dtype, shape, _ = packed
        return [dtype, (-1, *shape[1:]), bytearray()]
    return {"items": []}


def _decisions(record: dict[str, Any], policies: Callable[[str], Policy]) -> Decisions:
    policy = policies(record["policy"])
    columns = unpack_columns(record["columns"])
    legend = Legend(
        policy=record["policy"],
        experts=policy.names,
        classes=policy.fusion.classes,
        max_age_seconds=policy.window.max_age_seconds,
        winner_is_person=policy.task.winner_is_person,
        route=record.get("route", DEFAULT_ROUTE),
        by_earlier_release="visit" not in columns,
        has_visits="visit" in columns and bool(policy.window.visits),
        second_step=policy.second_step,
    )
    return Decisions(
        legend=legend,
        reason=columns["reason"],
        claim=columns["claim"],
        winner=columns["winner"],
        score=columns["score"],
        llr=columns["llr"],
        threshold=columns["threshold"],
        stay_threshold=columns["stay_threshold"],
        holds=columns["holds"],
        observations=columns["observations"],
        count=columns["count"],
        gated=columns["gated"],
        pooled=columns["pooled"],
        id=columns["id"],
        attempt=columns["attempt"],
        time=columns["time"],
        window=columns["window"],
        start=columns["start"],
        rows=columns["rows"],
        look=columns["look"],
        person=columns.get("person"),
        visit=columns.get("visit", columns["window"]),
        earliest_age=columns.get("earliest_age", np.zeros(len(columns["id"]), np.float32)),
    )
