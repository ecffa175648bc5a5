"""What is remembered of whoever is at a door. visits.py has the rules that change it.

Times are whole microseconds, and people are digests.
"""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

from msgspec import Struct, field

from fusiond.columns.arrays import Bools
from fusiond_client.names import name_key

LONG_AGO = -(1 << 62)
NOBODY = 0
UNNAMED = 1  # whom a matcher that gives no name is scoring
_FORGOTTEN = -1  # still somebody, so that the next person is a newcomer
NO_ACCEPT = -1
# How far a window has got: it waits for every expert, for the first ones, for the second step to
# begin, or for that to end.
WHOLE, FIRST, ASKED, SECOND = range(4)

ROUNDING = 10  # of a capture time
SILENCE = 1_000_000  # after this long with no row, anybody may have come
IN_DOUBT = 250_000  # of poor frames, after which no accept counts
GONE = 950_000  # and after which they may have left: a glance away is shorter


def bits_at(experts: Iterable[int]) -> int:
    return sum(1 << expert for expert in experts)


def bits_of(experts: Bools) -> int:
    return bits_at(experts.nonzero()[0].tolist())


@lru_cache(1 << 16)
def person_digest(name: str | None) -> int:
    """Stands for a person in marks, which are stored beside other people's rows."""
    if name is None:
        return NOBODY
    return spelling_digest(name_key(name))


def spelling_digest(name: str) -> int:
    """Of this very spelling, as older stores hold it."""
    return int.from_bytes(blake2b(name.encode(), digest_size=7).digest()) + UNNAMED + 1


class Row(Struct, gc=False):
    """See `Sightings`."""

    number: int
    arrived: int
    captured: int
    expert: int
    kind: int
    claim: int
    leader: int
    runner_up: int
    end: bool


class Presence(Struct, array_like=True, gc=False):
    """All that is remembered of one attempt. It is stored as a list, so add fields at the end."""

    visit: int = 0  # the number of its first window
    person: int = NOBODY  # who was claimed, or else first shown
    accept: int = NO_ACCEPT  # the number of the window that accepted them
    began: int = LONG_AGO
    ignored_before: int = LONG_AGO
    claim: int = NOBODY
    claimed_at: int = LONG_AGO

    last_row: int = LONG_AGO
    last_frame: int = LONG_AGO
    last_shown: int = LONG_AGO
    awaited_until: int = LONG_AGO  # whoever is accepted at a deadline may have waited for it
    ends: dict[int, int] = field(default_factory=dict)  # by expert

    # Experts are bits.
    witnesses: int = 0  # those that have shown the person
    doubters: int = 0  # those that have sent a poor frame
    poor_leader: int = NOBODY  # of the last such frame
    balance: int = 0
    doubt: int = 0
    lapses: int = 0  # how often their good frames have come back after poor ones
    unproven: int = 0  # how many good frames they still owe, if only their frames set them apart
    crowded_at: int = LONG_AGO  # when somebody was last seen beside them

    first_window: int = 0  # decisions of earlier windows are not about whoever is there now
    window_began: int = LONG_AGO
    unended: int = 0  # the experts that the window waits for
    excused: int = 0  # those that had ended before it opened
    next_window: int = LONG_AGO
    was_undecided: bool = False

    # Whoever was shown before this visit.
    earlier_visit: int = 0
    earlier_person: int = NOBODY
    earlier_accept: int = NO_ACCEPT
    earlier_shown: int = LONG_AGO

    # On the arrival clock. From then on, nothing that is remembered here can make a difference.
    kept_until: int = LONG_AGO

    step: int = WHOLE  # of its open window
    asked_until: int = LONG_AGO

    streaming: int = 0  # the liveness experts that have scored since their last `end`
    streams_ignored_before: int = LONG_AGO
    owing: int = 0  # the liveness experts that had not finished with the visitor before
    owed_before: int = LONG_AGO

    @property
    def in_doubt(self) -> bool:
        return self.doubt >= IN_DOUBT

    def forget_person(self, person: int) -> None:
        for name in ("person", "claim", "poor_leader", "earlier_person"):
            if getattr(self, name) == person:
                setattr(self, name, _FORGOTTEN)
