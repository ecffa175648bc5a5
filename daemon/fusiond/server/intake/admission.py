"""Which rows to refuse: the checks that only the wire needs, and the engine's own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.columns.batch import Batch, Coded
from fusiond.errors import InputError
from fusiond.fusion import validity
from fusiond.fusion.validity import Fault
from fusiond.keys import Key, covers
from fusiond.policy.schema import Policy
from fusiond.policy.versioned import by_version
from fusiond.server.intake.assembly import Received
from fusiond.server.protocol.widths import takes_lists
from fusiond_client.wire import MAX_ID_BYTES, Code

_OLDEST = float(np.finfo(np.float32).max)
_MOST_BYTES_IN_A_CHARACTER = 4
_UNNAMED = (
    "classes is missing: name the posterior's numbers in their order, "
    'as in "classes": ["impostor", "genuine"]'
)


def check(
    policy: Policy, received: Received, keys: Mapping[str, Key], wall: float, waited: Floats | None
) -> tuple[Batch, list[Fault]]:
    """The rows as the engine takes them, and their faults. Of a row's faults, report the first.

    `waited` is the age to give a row that does not say when it was captured.
    """
    # A key's scope is of the names that its sensors send.
    forbidden = list(_out_of_scope(received.batch, keys))
    expert = by_version(received.batch.expert, received.batch.version, policy.names)
    if expert is not received.batch.expert:
        received = replace(received, batch=replace(received.batch, expert=expert))
    batch, misshapen = _with_posteriors(policy, received)
    batch, ungalleried = _with_lists(policy, received, batch)
    if waited is not None:
        # What is too long for another policy may be harmless under this one.
        waited = np.where(waited > policy.window.max_age_seconds, waited, np.nan)
    age = _age(received.captured, wall, waited)
    if age is not None:
        batch = replace(batch, age=age)
    found = [
        *forbidden,
        *_bad_ids("attempt", batch.attempt),
        *_bad_ids("claim", batch.claim),
        *_bad_ids("version", batch.version),
        *misshapen,
        *ungalleried,
    ]
    found += validity.faults(policy, batch)
    found += [
        _empty(policy, batch),
        *_wrong_version(policy, batch),
        *_stale(policy, received, wall),
    ]
    return batch, [fault for fault in found if fault.rows.any()]


def _with_posteriors(policy: Policy, received: Received) -> tuple[Batch, list[Fault]]:
    """A posterior is refused if it has no class names, or another length than the policy's."""
    sent = received.posterior
    if sent is None or not sent.given.any():
        return received.batch, []
    classes = len(policy.fusion.classes)
    misshapen = sent.given & (sent.lengths != classes)
    fitting = sent.only(~misshapen) if misshapen.any() else sent
    posterior = fitting.padded(classes, np.nan)
    unnamed = sent.given if received.classes is None else sent.given & (received.classes.codes < 0)
    faults = [Fault(Code.MISSING_FIELD, _UNNAMED, unnamed)]
    if received.classes is not None:
        faults += _put_in_class_order(policy, posterior, received.classes, sent.given)
    faults.append(Fault(Code.BAD_VALUE, validity.posterior_length_message(classes), misshapen))
    return replace(received.batch, posterior=posterior), faults


def _with_lists(policy: Policy, received: Received, batch: Batch) -> tuple[Batch, list[Fault]]:
    """Only a row with `candidates` has a gallery, since a batch may give one for all its rows."""
    sent = received.candidate
    if sent is None or received.candidate_score is None or not sent.given.any():
        return (batch if batch.gallery is None else replace(batch, gallery=None)), []
    if not takes_lists(policy):
        message = 'candidates are for the matchers of a search: set fusion.task = "search"'
        return replace(batch, gallery=None), [Fault(Code.BAD_VALUE, message, sent.given)]
    gallery = np.where(sent.given, np.nan if batch.gallery is None else batch.gallery, np.nan)
    message = "gallery is missing: say how many people the candidates were chosen from"
    faults = [Fault(Code.MISSING_FIELD, message, sent.given & np.isnan(gallery))]
    batch = replace(batch, gallery=gallery)
    longest = int(sent.lengths.max())
    if longest:
        candidate = Coded(received.people, sent.padded(longest, -1))
        scores = received.candidate_score.padded(longest, np.nan)
        # Indexing drops the names that only other policies' rows use.
        batch = replace(batch, candidate=candidate[:], candidate_score=scores)
    return batch, faults


def _put_in_class_order(
    policy: Policy, posterior: Floats, classes: Coded, given: Bools
) -> list[Fault]:
    """Rearrange, in place, each posterior that came with `classes`."""
    # Rows by cause: a hostile sender could give each message other names.
    misnamed: defaultdict[str, Bools] = defaultdict(lambda: np.zeros(len(given), bool))
    by_code = classes.codes.argsort(kind="stable")
    starts = classes.codes[by_code].searchsorted(range(len(classes.names)))
    for names, rows in zip(classes.names, np.split(by_code, starts)[1:], strict=True):
        try:
            order = policy.task.class_order(names)
        except InputError as error:
            misnamed[str(error)][rows] = given[rows]
        else:
            posterior[rows] = posterior[rows][:, order]
    return [Fault(Code.BAD_VALUE, message, rows) for message, rows in misnamed.items()]


def _age(captured: Floats | None, wall: float, waited: Floats | None) -> Floats | None:
    """Seconds from capture to arrival. A sensor's clock that is a little ahead gives 0."""
    age = waited
    if captured is not None:
        age = np.minimum(np.maximum(wall - captured, 0), _OLDEST)
        if waited is not None:
            age = np.where(np.isnan(age), waited, age)
    return None if age is None else age.astype(np.float32)


def _where(column: Coded, flags: list[bool]) -> Bools:
    """The rows whose name is flagged."""
    return np.array([*flags, False])[column.codes]


def _bad_ids(field: str, column: Coded | None) -> Iterator[Fault]:
    if column is None or not column.names:
        return
    names = column.names
    if not all(names):
        yield Fault(Code.BAD_VALUE, f"{field} is empty", _where(column, [not n for n in names]))
    longest = max(map(len, names))
    if longest * _MOST_BYTES_IN_A_CHARACTER <= MAX_ID_BYTES:
        return
    if longest > MAX_ID_BYTES or not all(map(str.isascii, names)):
        long = _where(column, [len(name.encode()) > MAX_ID_BYTES for name in names])
        yield Fault(Code.TOO_LARGE, f"{field} is longer than {MAX_ID_BYTES} bytes", long)


def _out_of_scope(batch: Batch, keys: Mapping[str, Key]) -> Iterator[Fault]:
    if batch.key is None:
        return
    # Local rows have code -1, which picks the last item: they may do everything.
    scopes = [keys[key] for key in batch.key.names]
    experts = batch.expert.names
    may_speak = [[expert in scope.experts for expert in experts] for scope in scopes]
    silenced = ~np.array([*may_speak, [True] * len(experts)])
    if silenced.any():
        message = "this key may not speak as that expert"
        yield Fault(Code.FORBIDDEN, message, silenced[batch.key.codes, batch.expert.codes])
    prefixes = [*(scope.write for scope in scopes), ("",)]
    within = _within_prefixes(batch.attempt, batch.key.codes, prefixes)
    yield Fault(Code.FORBIDDEN, "this key may not write to that attempt", ~within)


def _within_prefixes(attempt: Coded, key: Ints, prefixes: list[tuple[str, ...]]) -> Bools:
    """Whether each row's attempt starts with a prefix of its key. Each pair is compared once."""

    def allowed(names: list[str], keys: Ints) -> Bools:
        own_prefixes = list(map(prefixes.__getitem__, keys.tolist()))
        # The quicker test settles all but doors' bare names.
        found = np.fromiter(map(str.startswith, names, own_prefixes), bool)
        return found if found.all() else np.fromiter(map(covers, own_prefixes, names), bool)

    # Try each attempt for one of the keys that wrote to it. Mostly there is no other.
    tried = np.empty(len(attempt.names), key.dtype)
    tried[attempt.codes] = key
    within = allowed(attempt.names, tried).take(attempt.codes)
    others = (tried.take(attempt.codes) != key).nonzero()[0]
    if len(others):
        width = np.int64(len(prefixes))
        pairs = attempt.codes[others] * width + key[others] % width
        distinct, pair_of_row = np.unique(pairs, return_inverse=True)
        names = list(map(attempt.names.__getitem__, (distinct // width).tolist()))
        within[others] = allowed(names, distinct % width)[pair_of_row]
    return within


def _empty(policy: Policy, batch: Batch) -> Fault:
    message = "score is missing: give a score, a posterior or end"
    if policy.task.needs_lists:
        message = "nothing is observed: give candidates, a score, a badge's claim or end"
    return Fault(Code.MISSING_FIELD, message, validity.says_nothing(policy, batch))


def _wrong_version(policy: Policy, batch: Batch) -> Iterator[Fault]:
    experts = batch.expert
    given = batch.version
    for code, name in enumerate(experts.names):
        wanted = policy.experts[name].version if name in policy.experts else None
        if wanted is None:
            continue
        wrong = experts.codes == code
        if given is not None:
            wrong &= ~_where(given, [version == wanted for version in given.names])
        yield Fault(Code.WRONG_VERSION, f"version must be {wanted!r} for {name}", wrong)


def _stale(policy: Policy, received: Received, wall: float) -> Iterator[Fault]:
    captured = received.captured
    key = received.batch.key
    if key is not None:
        absent = key.codes >= 0
        if captured is not None:
            absent &= np.isnan(captured)
        yield Fault(Code.MISSING_FIELD, "time is missing, and is required over TCP", absent)
    if captured is None:
        return
    limit = policy.window.max_age_seconds
    stale = (captured < wall - limit) | (captured > wall + limit)
    if stale.any():
        message = "time must be a finite number, not NaN or infinity"
        yield Fault(Code.BAD_VALUE, message, np.isinf(captured))
        message = f"time is more than {limit:g} s from the daemon's, which is {wall:.3f}"
        yield Fault(Code.STALE, message, stale)
