"""The search policy that training starts from. Its model has no thresholds, and accepts nobody."""

import numpy as np
from msgspec.structs import replace

from fusiond.config import Settings, with_defaults
from fusiond.errors import InputError
from fusiond.policy.combiners import UNBOUNDED
from fusiond.policy.schema import Expert, Fusion, Policy, Role
from fusiond.policy.search_model import ListScale, SearchModel
from fusiond.tables.table import Table
from fusiond.training.options import Options
from fusiond.training.starting_policy import (
    columns_of,
    outside_the_model,
    policy_of,
    roles_asked_for,
)
from fusiond.training.thresholds import Promise

_BLANK = ListScale(
    depth=1,
    gallery=1.0,
    slope=1.0,
    discount=0.0,
    offset=-UNBOUNDED,  # no list shows anybody yet, so a change of leader cuts no window
    absent=0.0,
    low=0.0,
    usual=0.0,
    high=0.0,
    highest=UNBOUNDED,
    few_frames=1,
    many_frames=1,
)


def starting_policy(table: Table, settings: Settings, options: Options, promise: Promise) -> Policy:
    """Experts that send lists become matchers, though they were recorded as shadows."""
    configured = settings.file.experts
    column_of = columns_of(table, settings)
    asked = roles_asked_for(list(column_of), options)

    experts = {}
    for name in dict.fromkeys([*configured, *column_of]):
        given = configured.get(name, Expert())
        if name in column_of:
            role = asked.get(name) or _role(name, given, table, column_of[name])
            experts[name] = _as(role, name, settings)
        elif given.role == "matcher":
            raise InputError(f"the table has no lists from {name}")
        elif given.role != "shadow":
            experts[name] = _as(given.role, name, settings)

    scales = {name: _BLANK for name, expert in experts.items() if expert.role == "matcher"}
    blank = SearchModel(scales, (), promise.far, promise.confidence)
    return with_defaults(policy_of(experts, Fusion(task="search"), blank, settings, options))


def _role(name: str, given: Expert, table: Table, code: int) -> Role:
    batch = table.batch
    assert batch.gallery is not None
    own = batch.expert.codes == code
    if given.role in ("liveness", "claim"):
        return given.role
    if not np.isnan(batch.gallery[own]).all():
        return "matcher"
    if np.isnan(batch.score[own]).all():
        has_claims = batch.claim is not None and (batch.claim.codes[own] >= 0).any()
        return "claim" if has_claims else "shadow"
    if given.role != "shadow":
        raise InputError(
            f"{name} gives scores and no candidates: say what it is, with --liveness or --shadow"
        )
    return "shadow"


def _as(role: Role, name: str, settings: Settings) -> Expert:
    configured = name in settings.file.experts
    given = settings.file.experts.get(name, Expert())
    if role == "liveness":
        return outside_the_model(given, settings)
    if role == "matcher":
        # The model takes the place of a vendor's threshold and of the pool.
        raw = "similarity" if given.input == "probability" else given.input
        return replace(given, role=role, input=raw, weight=None, threshold=None, pool=None)
    if role == "shadow":
        raw_or_stated = given.input if configured else "similarity"
        return Expert(role, raw_or_stated, version=given.version)
    return replace(given, role=role, weight=None)


def unsure_of(policy: Policy, settings: Settings) -> list[str]:
    """The matchers of which nobody has said whether they give similarities or distances."""
    configured = settings.file.experts
    return [
        name for name in policy.matchers if configured.get(name, Expert()).input == "probability"
    ]
