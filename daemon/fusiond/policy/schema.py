"""Everything that can change a decision. A policy checks itself when it is built."""

import hashlib
import math
import re
from functools import cached_property
from typing import Annotated, Literal, get_args

import msgspec
import numpy as np
from msgspec import Meta, field

from fusiond import limits
from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.columns.batch import QUALIFIERS
from fusiond.errors import suggestion
from fusiond.policy.lockout import Lockout
from fusiond.policy.model import Model
from fusiond.policy.pools import POOLS
from fusiond.policy.rules import RULES
from fusiond.policy.search_model import SearchModel
from fusiond.policy.strict import Count, Seconds, Section, Share, require
from fusiond.policy.tasks import VERIFICATION, Identification, Search, Task, Verification

Role = Literal["matcher", "liveness", "shadow", "shared", "claim"]

_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Score = Annotated[float, Meta(ge=-limits.MAX_MAGNITUDE, le=limits.MAX_MAGNITUDE)]


def _require_pool(pool: str) -> None:
    require(pool in POOLS, f"unknown pool {pool!r}: {suggestion(pool, POOLS)}")


class Expert(Section, frozen=True):
    """An `[experts.NAME]` section."""

    role: Role = "matcher"
    input: Literal["probability", "similarity", "distance"] = "probability"
    weight: Annotated[float, Meta(ge=-1e6, le=1e6)] | None = None
    required: bool = False
    min_count: Count = 1
    min_density: _Fraction | None = None
    min_quality: Annotated[float, Meta(ge=0, le=limits.MAX_MAGNITUDE)] | None = None
    pool: str | None = None
    threshold: _Score | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        if self.pool is not None:
            _require_pool(self.pool)
        require(
            self.weight is None or self.weight > 0 or self.role == "shared",
            'weight must be above 0; role = "shadow" leaves an expert out',
        )
        if self.threshold is not None and self.input == "probability":
            require(
                self.role == "liveness",
                "only a liveness expert, or one whose input is a similarity or a distance, has a "
                "threshold of its own",
            )
            require(0 <= self.threshold <= 1, "threshold must be from 0 to 1 for a probability")
        require(not (self.required and self.role == "shadow"), "a shadow cannot be required")

    @property
    def gates(self) -> dict[str, float]:
        """The least that each gated field of an observation must be."""
        floors = {"density": self.min_density, "quality": self.min_quality}
        return {name: floor for name, floor in floors.items() if floor is not None}


class Window(Section, frozen=True):
    """The `[window]` section."""

    kind: Literal["attempt", "sliding"] = "attempt"
    seconds: Seconds = 3.0
    hop_seconds: Seconds | None = None
    cooldown_seconds: Annotated[float, Meta(ge=0, le=limits.MAX_WINDOW_SECONDS)] = 1.0
    max_age_seconds: Seconds = 5.0
    changes_only: bool = False
    max_observations: Count = 10_000
    # The loader makes None true. In a stored policy it is false, so history replays as it ran.
    visits: bool | None = None
    # With None only a model's own looks are taken. For a search, the loader makes it true.
    early: bool | None = None
    step_up_seconds: Seconds = 120.0

    @property
    def can_step_up(self) -> bool:
        return self.kind == "attempt" and self.visits is not False

    def __post_init__(self) -> None:
        if self.kind == "attempt":
            require(
                self.hop_seconds is None and not self.changes_only,
                'hop_seconds and changes_only need kind = "sliding"',
            )
            return
        require(not self.visits, 'visits needs kind = "attempt"')
        require(not self.early, 'early needs kind = "attempt"')
        shortest = self.seconds / limits.MAX_HOPS_PER_WINDOW
        require(
            self.hop_seconds is not None and shortest <= self.hop_seconds <= self.seconds,
            f"a sliding window needs hop_seconds, from {shortest:g} to {self.seconds:g}",
        )


class Fusion(Section, frozen=True):
    """The `[fusion]` section."""

    rule: str = "sum"
    pool: str = "mean"
    threshold: _Fraction = 0.5
    stay_threshold: _Fraction | None = None
    min_experts: Count | None = None
    classes: Annotated[tuple[str, ...], Meta(min_length=2, max_length=limits.MAX_CLASSES)] = (
        VERIFICATION
    )
    expert_priors: tuple[Share, ...] | None = None
    nobody: tuple[str, ...] = ()
    task: Literal["search"] | None = None  # the other two follow from `classes`

    def __post_init__(self) -> None:
        require(self.rule in RULES, f"unknown rule {self.rule!r}: {suggestion(self.rule, RULES)}")
        _require_pool(self.pool)
        require(len(set(self.classes)) == len(self.classes), "classes must differ")
        require(
            self.task is None or self.classes == VERIFICATION,
            "a search takes its names from the sensors' lists: remove classes",
        )
        for name in self.nobody:
            require(
                self.classes != VERIFICATION and name in self.classes,
                f"nobody names {name!r}, which is not a class of an identification policy",
            )
        # Identification accepts whichever class wins, so it must never be entered by a slip.
        require(
            self.classes == VERIFICATION or "impostor" not in map(str.lower, self.classes),
            'for verification, classes must be ["impostor", "genuine"], in that order',
        )
        require(
            self.stay_threshold is None or self.stay_threshold <= self.threshold,
            "stay_threshold must not be above threshold",
        )
        if priors := self.expert_priors:
            require(
                len(priors) == len(self.classes) and math.isclose(sum(priors), 1, abs_tol=0.01),
                f"expert_priors needs {len(self.classes)} numbers that add up to 1",
            )


class Policy(Section, frozen=True, dict=True):
    """The sections that decide, and what follows from them, as arrays over the experts.

    A policy is stored as JSON with its defaults left out, and decisions name it by the hash of
    that. So no default here may ever change, and a new setting must default to "as before".
    """

    experts: Annotated[dict[str, Expert], Meta(min_length=1, max_length=limits.MAX_EXPERTS)]
    window: Window = field(default_factory=Window)
    fusion: Fusion = field(default_factory=Fusion)
    lockout: Lockout | None = None
    model: Model | None = None
    search_model: SearchModel | None = None

    def __post_init__(self) -> None:
        if self.model:
            self._check_model(self.model)
        if self.search_model:
            self._check_search_model(self.search_model)
        if self.trained and self.trained.factors:
            self.trained.factors.check(self.matchers)
        for place, name in enumerate(self.names):
            self._check_expert(place, name)
        matchers = len(self.matchers)
        require(
            (self.fusion.min_experts or 0) <= matchers,
            f"fusion.min_experts is {self.fusion.min_experts}, but there are {matchers} matchers",
        )
        require(
            RULES[self.fusion.rule].shared == self.has_role["shared"].any(),
            'the rules shared_product and shared_sum go together with a role = "shared" expert',
        )
        require(
            self.task.winner_is_person or not self.has_role["claim"].any(),
            'with role = "claim" the matchers do not know whom to compare with, so they must send '
            'candidates: set fusion.task = "search"',
        )
        require(
            not (self.task.needs_lists and self.has_role["shared"].any()),
            "a search has no shared experts",
        )
        sliding = self.window.kind == "sliding"
        require(
            sliding or self.fusion.stay_threshold is None,
            'fusion.stay_threshold needs window.kind = "sliding"',
        )
        require(
            not (sliding and self.lockout and self.lockout.enabled),
            'lockout needs window.kind = "attempt"',
        )
        has_looks = self.trained and self.trained.looks
        require(not (sliding and has_looks), "a sliding window has no looks")

    def _check_expert(self, place: int, name: str) -> None:
        expert = self.experts[name]
        require(
            re.fullmatch(r"\w[\w -]{0,63}(@[\w.+-]{1,64})?", name),
            f"expert {name!r}: a name is up to 64 letters, digits, spaces, _ and -, "
            "and may end in @VERSION",
        )
        if expert.role in ("shadow", "claim"):
            return
        require(
            self.raw[place] or expert.role != "matcher" or not self.task.needs_lists,
            f'experts.{name}: in a search, set input = "similarity" or "distance", and a threshold',
        )
        if self.raw[place] and not self.calibrated[place]:
            require(
                expert.threshold is not None and expert.role != "shared",
                f"experts.{name} gives a raw {expert.input}: set its vendor's threshold, or "
                'record it with role = "shadow", and then run `fusiond train` for a model',
            )
            require(
                expert.role == "liveness" or not self.task.needs_posteriors,
                f"experts.{name}: in {self.task.name} a matcher gives a posterior, not a raw score",
            )
        if self.raw[place] or self.calibrated[place]:
            require(
                POOLS[self.pools[place]].signed,
                f"experts.{name}: the pool {self.pools[place]!r} takes only probabilities, not "
                "raw scores or a model's ratios",
            )

    def _check_model(self, model: Model) -> None:
        model.check(len(self.experts), self.task.width)
        used = {name for name, uses in zip(self.names, model.uses, strict=True) if uses}
        self.task.check_model(model, used)
        require(model.uses[self.fused].all(), "a matcher is not in the model")
        require(not model.uses[self.has_role["shadow"]].any(), "a shadow is in the model")
        require(
            not model.first or (self.window.can_step_up and self.later.any()),
            "a model of two steps needs attempt windows with visits, and a matcher for each step",
        )

    def _check_search_model(self, model: SearchModel) -> None:
        require(self.task.needs_lists, 'a model of candidate lists needs fusion.task = "search"')
        require(set(self.matchers) == set(model.scales), "the matchers are not those of the model")

    def with_shadows(self, experts: dict[str, Expert]) -> "Policy":
        """Those that it lacks become shadows, so that their rows are taken and not fused."""
        known = {name.lower() for name in self.names}
        added = {n: Expert("shadow", e.input) for n, e in experts.items() if n.lower() not in known}
        model = self.model and self.model.with_unused(len(added))
        return msgspec.structs.replace(self, experts=self.experts | added, model=model)

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.to_json()).hexdigest()[:16]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.experts)

    @cached_property
    def task(self) -> Task:
        if self.fusion.task == "search":
            return Search()
        if self.fusion.classes == VERIFICATION:
            return Verification()
        return Identification(self.fusion.classes, self.fusion.nobody)

    @cached_property
    def has_role(self) -> dict[Role, Bools]:
        """For each role, a mask over the experts."""
        return {r: np.array([e.role == r for e in self.experts.values()]) for r in get_args(Role)}

    @cached_property
    def roles(self) -> frozenset[Role]:
        """Those that some expert has."""
        return frozenset(role for role, experts in self.has_role.items() if experts.any())

    @cached_property
    def matchers(self) -> tuple[str, ...]:
        """Their names."""
        return tuple(name for name, expert in self.experts.items() if expert.role == "matcher")

    @cached_property
    def fused(self) -> Bools:
        """The experts whose posteriors enter the rule, and whose claims count."""
        return self.has_role["matcher"] | self.has_role["shared"]

    @cached_property
    def modelled(self) -> Bools:
        """The experts that a model takes in."""
        return self.model.uses if self.model else self.calibrated

    @property
    def trained(self) -> Model | SearchModel | None:
        """Whichever kind of model it has."""
        return self.model or self.search_model

    @property
    def largest_gallery(self) -> int | None:
        """Past this, a search is `not_trained`. 0 for a model of claims alone; None with none."""
        return self.search_model.largest_gallery if self.search_model else None

    @cached_property
    def raw(self) -> Bools:
        """The experts that send a similarity or a distance, and not a probability."""
        return np.array([expert.input != "probability" for expert in self.experts.values()])

    @cached_property
    def gives_distance(self) -> Bools:
        return np.array([expert.input == "distance" for expert in self.experts.values()])

    @cached_property
    def claimers(self) -> Bools:
        """The experts whose claims say whom a window is about."""
        if self.task.claims_bind_matchers:
            return self.fused | self.has_role["claim"]
        return ~self.has_role["shadow"]

    @cached_property
    def ends_awaited(self) -> Bools:
        """An attempt is decided once all of these have finished.

        Trying out a shadow must not hold up decisions, and nor must a badge that is optional.
        """
        optional = self.has_role["shadow"] | (self.has_role["claim"] & ~self.required)
        return optional if optional.all() else ~optional

    @property
    def first_matchers(self) -> tuple[int, ...]:
        """Those that may decide alone, under a model of two steps."""
        return self.model.first.stage.experts if self.model and self.model.first else ()

    @cached_property
    def later(self) -> Bools:
        """The matchers that a step-up asks for."""
        later = self.has_role["matcher"] & bool(self.first_matchers)
        later[list(self.first_matchers)] = False
        return later

    @cached_property
    def second_step(self) -> tuple[str, ...]:
        """Their names."""
        return tuple(self.names[place] for place in self.later.nonzero()[0])

    @property
    def longest_window_seconds(self) -> float:
        """For how long after its first row a window can stay open."""
        window = self.window
        return 2 * window.seconds + window.step_up_seconds if self.second_step else window.seconds

    @cached_property
    def first_step(self) -> "Policy | None":
        """The policy that judges the first experts alone. One factor can have no guard."""
        model = self.model
        if not model or not model.first:
            return None
        first = [self.names[place] for place in self.first_matchers]
        factors = model.factors if model.factors and model.factors.are_several_in(first) else None
        replace = msgspec.structs.replace
        return replace(
            self,
            model=replace(model, stages=(model.first.stage,), first=None, factors=factors),
            fusion=replace(self.fusion, min_experts=len(first)),
        )

    @cached_property
    def calibrated(self) -> Bools:
        """The experts whose scores a model turns into log-likelihood ratios."""
        scales = self.trained.scales if self.trained else {}
        return np.array([name in scales for name in self.names])

    @cached_property
    def on_vendor_threshold(self) -> Bools:
        """The matchers whose raw scores are only compared with a threshold of their own."""
        return self.has_role["matcher"] & self.raw & ~self.calibrated

    @cached_property
    def neutral(self) -> Floats:
        """For each expert, the pooled value that favours neither side."""
        stated = [0.5 if e.threshold is None else e.threshold for e in self.experts.values()]
        return np.where(self.calibrated, 0.0, stated)

    @cached_property
    def direction(self) -> Floats:
        """For each expert, 1 if a higher pooled value is more genuine, and -1 if a lower is."""
        turned = self.gives_distance & ~self.calibrated & ~self.has_role["shadow"]
        return np.where(turned, -1.0, 1.0)

    @cached_property
    def weights(self) -> Floats:
        return np.array([1.0 if e.weight is None else e.weight for e in self.experts.values()])

    @cached_property
    def shared_weight(self) -> float | None:
        """The mean weight of those shared experts that have one."""
        sharing = [expert for expert in self.experts.values() if expert.role == "shared"]
        stated = [expert.weight for expert in sharing if expert.weight is not None]
        return sum(stated) / len(stated) if stated else None

    @cached_property
    def min_counts(self) -> Ints:
        return np.array([expert.min_count for expert in self.experts.values()])

    @cached_property
    def floors(self) -> dict[str, Floats]:
        """For each field, the least that each expert's gate lets through."""
        gates = [expert.gates for expert in self.experts.values()]
        return {name: np.array([own.get(name, 0.0) for own in gates]) for name in QUALIFIERS}

    @cached_property
    def required(self) -> Bools:
        return np.array([e.required or e.role == "liveness" for e in self.experts.values()])

    @cached_property
    def min_experts(self) -> int:
        return self.fusion.min_experts or max(1, len(self.matchers))

    @cached_property
    def pools(self) -> tuple[str, ...]:
        return tuple(expert.pool or self.fusion.pool for expert in self.experts.values())

    @cached_property
    def priors(self) -> Floats:
        priors = np.array(self.fusion.expert_priors or [1.0] * len(self.fusion.classes))
        normalised: Floats = priors / priors.sum()
        return normalised

    @cached_property
    def needs(self) -> dict[str, Bools]:
        """For each field that a gate, pool or rule uses, the experts that must send it."""
        needs = {}
        for name in QUALIFIERS:
            wanted = np.array([POOLS[pool].field == name for pool in self.pools])
            wanted |= np.array([name in expert.gates for expert in self.experts.values()])
            if RULES[self.fusion.rule].field == name:
                wanted |= self.has_role["matcher"]
            wanted &= ~(self.has_role["shadow"] | self.has_role["claim"])
            if wanted.any():
                needs[name] = wanted
        return needs

    @cached_property
    def looks(self) -> Ints:
        """Early stopping: at each look (a row), how many observations each expert has sent."""
        if self.window.early is False:
            return np.zeros((0, len(self.experts)), np.intp)
        if self.search_model:
            all_needed = self.min_experts == len(self.search_model.scales)
            frames = self.search_model.frames_awaited(self.names, self.required | all_needed)
        elif self.model:
            frames = self.model.frames[[look.level for look in self.model.looks]]
        else:
            return np.zeros((0, len(self.experts)), np.intp)
        # A liveness expert outside the model has to be heard before any look counts.
        waited = np.maximum(frames, np.where(self.required, self.min_counts, 0))
        return np.where(self.modelled, frames, waited)

    @cached_property
    def looks_by_margin(self) -> bool:
        """Whether it decides early with no model to say when: see fusion/margins.py."""
        return bool(self.window.early) and not self.trained

    def can_continue(self, other: "Policy") -> bool:
        """Whether windows opened under `other` mean the same, and close alike, under this one."""

        def shape(policy: Policy) -> object:
            experts = [(name, e.role, e.input, e.version) for name, e in policy.experts.items()]
            window = msgspec.structs.replace(policy.window, visits=None, early=None)
            closing = policy.looks.tolist(), policy.second_step
            return experts, window, policy.task.name, policy.fusion.classes, closing

        return shape(self) == shape(other)
