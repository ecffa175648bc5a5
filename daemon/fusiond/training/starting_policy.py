"""The policy that training starts from, and the file that it ends in."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Floats
from fusiond.config import Settings
from fusiond.errors import InputError, suggestion
from fusiond.policy.conversion import convert
from fusiond.policy.model import Model, Scale
from fusiond.policy.model_file import ModelFile
from fusiond.policy.schema import Expert, Fusion, Policy, Role
from fusiond.policy.search_model import SearchModel
from fusiond.tables.table import Table
from fusiond.training.options import Options

FLAT = Scale((0.0, 1.0), (0.0, 0.0))
_UNCAPPED = 1_000_000  # frames


def classes_of(table: Table, settings: Settings) -> tuple[str, ...]:
    """The configuration's if it states any, or else the table's."""
    if "classes" in settings.stated.get("fusion", {}):
        return settings.file.fusion.classes
    return table.classes


def states_input(settings: Settings, expert: str) -> bool:
    return "input" in settings.stated.get("experts", {}).get(expert, {})


def starting_policy(
    table: Table, settings: Settings, options: Options, *, calibrates: bool, has_attacks: bool
) -> Policy:
    """It has a model that knows nothing yet. Recorded shadows become matchers.

    If the task `calibrates`, the model's experts may give raw scores. A liveness expert joins the
    model only if the table `has_attacks` to learn from, and it has no threshold of its own.
    """
    configured = settings.file.experts
    column_of = columns_of(table, settings)
    for name, given in configured.items():
        if name not in column_of and given.role != "shadow":
            raise InputError(f"the table has no scores from {name}")
    asked = roles_asked_for(list(column_of), options)
    experts = {}
    modelled = []
    for name, column in column_of.items():
        given = configured.get(name, Expert())
        role = asked.get(name, "liveness" if given.role == "liveness" else "matcher")
        scores = table.batch.score[table.batch.expert.codes == column]
        if role == "shadow":
            expert = replace(given, role=role, weight=None, threshold=None, required=False)
        elif role == "liveness" and (given.threshold is not None or not has_attacks):
            _check_stands_alone(name, given, scores)
            experts[name] = outside_the_model(given, settings)
            continue
        else:
            # The model takes the place of a vendor's threshold.
            expert = replace(given, role=role, weight=None, threshold=None)
            modelled.append(name)
        if calibrates and not states_input(settings, name) and not np.isnan(scores).all():
            expert = replace(expert, input="similarity")
        experts[name] = expert

    scales = dict.fromkeys(modelled, FLAT) if calibrates else {}
    frames = tuple(_UNCAPPED if name in modelled else 0 for name in experts)
    fusion = Fusion(classes=classes_of(table, settings), nobody=settings.file.fusion.nobody)
    return policy_of(experts, fusion, Model("", scales, (frames,)), settings, options)


def policy_of(
    experts: dict[str, Expert],
    fusion: Fusion,
    blank: Model | SearchModel,
    settings: Settings,
    options: Options,
) -> Policy:
    """A task's own sections, with what every task takes from the configuration and the options."""
    if not any(expert.role == "matcher" for expert in experts.values()):
        raise InputError("no matcher is left to train")
    min_experts = options.min_experts or settings.file.fusion.min_experts
    sections = {
        "experts": experts,
        # Training must see every hop of a sliding window.
        "window": replace(settings.file.window, changes_only=False),
        "fusion": replace(fusion, min_experts=min_experts),
        "model" if isinstance(blank, Model) else "search_model": blank,
    }
    return convert(sections, Policy)


def outside_the_model(liveness: Expert, settings: Settings) -> Expert:
    """A liveness expert on its own threshold. It keeps its pool, whichever the model takes."""
    pool = liveness.pool or settings.file.fusion.pool
    return replace(liveness, role="liveness", weight=None, pool=pool)


def model_file(policy: Policy, table: Table, settings: Settings) -> ModelFile:
    """A trained policy, with the window as the user set it."""
    timed = table.batch.time is not None or "seconds" in settings.stated.get("window", {})
    return ModelFile(replace(policy, window=settings.file.window), timed)


def columns_of(table: Table, settings: Settings) -> dict[str, int]:
    """Each expert's code in the table: first the configuration's, as it spells them."""
    configured = settings.file.experts
    spelled = {name.lower(): name for name in configured}
    names = table.batch.expert.names
    seen = {spelled.get(name.lower(), name): code for code, name in enumerate(names)}
    return {name: seen[name] for name in (*configured, *sorted(seen)) if name in seen}


def roles_asked_for(names: list[str], options: Options) -> dict[str, Role]:
    """What `--liveness` and `--shadow` say of these experts."""
    asked: dict[str, Role] = dict.fromkeys(options.liveness, "liveness")
    asked |= dict.fromkeys(options.shadows, "shadow")
    return {spelled_as_in(names, name): role for name, role in asked.items()}


def spelled_as_in(names: Sequence[str], typed: str) -> str:
    """The expert whom an option means."""
    for name in names:
        if name.lower() == typed.lower():
            return name
    raise InputError(f"the table has no expert {typed!r}: {suggestion(typed, names)}")


def _check_stands_alone(name: str, expert: Expert, scores: Floats) -> None:
    """Outside a model, a liveness score needs a meaning of its own."""
    if expert.input == "probability":
        has_meaning = not ((scores < 0) | (scores > 1)).any()
    else:
        has_meaning = expert.threshold is not None
    if not has_meaning:
        raise InputError(
            f"{name} gives raw scores, so it needs attempts labelled attack, or its input and "
            "its vendor's threshold in the configuration"
        )
