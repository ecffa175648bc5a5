"""What the user asks of training."""

from dataclasses import dataclass
from numbers import Integral, Real

from fusiond.errors import suggestion
from fusiond.policy.pools import POOLS
from fusiond.policy.strict import require
from fusiond.training.combiners import COMBINERS

DEFAULT_FAR = 0.001
DEFAULT_STOLEN_FAR = 0.1


@dataclass(frozen=True)
class Options:
    """The options of `fusiond train`. They check themselves, as they also come from Python."""

    far: float | None = None  # DEFAULT_FAR in verification, and no ceiling in identification
    stay_far: float | None = None
    stolen_far: float | None = DEFAULT_STOLEN_FAR  # None does without the guard
    factors: tuple[tuple[str, ...], ...] = ()  # each names matchers of one trait
    confidence: float = 0.95
    min_experts: int | None = None
    liveness: tuple[str, ...] = ()
    shadows: tuple[str, ...] = ()
    early: bool = False
    first: tuple[str, ...] = ()  # the experts of the first of two steps
    steady: bool = False  # in a search: the conditions will never be better than in the table
    combiner: str | None = None
    pool: str | None = None

    def __post_init__(self) -> None:
        _check_rate("far", self.far)
        _check_rate("stay_far", self.stay_far)
        _check_rate("stolen_far", self.stolen_far)
        require(
            _is_number(self.confidence) and 0.6 <= self.confidence <= 0.999,
            f"confidence must be from 0.6 to 0.999, not {self.confidence!r}",
        )
        require(
            self.min_experts is None or (_is_whole(self.min_experts) and self.min_experts >= 1),
            f"min_experts must be a whole number of 1 or more, not {self.min_experts!r}",
        )
        if self.combiner is not None:
            hint = suggestion(str(self.combiner), COMBINERS)
            require(self.combiner in COMBINERS, f"unknown combiner {self.combiner!r}: {hint}")
        if self.pool is not None:
            hint = suggestion(str(self.pool), POOLS)
            require(self.pool in POOLS, f"unknown pool {self.pool!r}: {hint}")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _check_rate(name: str, rate: float | None) -> None:
    require(
        rate is None or (_is_number(rate) and 0 < rate <= 0.5),
        f"{name} must be a rate above 0 and at most 0.5, such as 0.01 for 1%, not {rate!r}",
    )
