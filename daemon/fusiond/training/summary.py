"""What training inferred and chose, for the user to check."""

from collections.abc import Callable

from rich.console import Group, RenderableType

from fusiond.columns.arrays import Bools
from fusiond.policy.combiners import UNBOUNDED
from fusiond.policy.schema import Policy
from fusiond.terminal import number, percent, table, text
from fusiond.training.fitted import Fitted
from fusiond.training.selection import Selection
from fusiond.training.trained import SETS_SHOWN, Listing, Trained

# For a stage and its threshold: whether each held-out window at full length is an error.
Errors = Callable[[Fitted, float], Bools]


def summary(trained: Trained) -> RenderableType:
    tables = [table(shown.title, shown.headers, shown.rows) for shown in trained.listings]
    return Group(*tables, *map(text, trained.notes))


def listings(
    policy: Policy, selection: Selection, error_name: str, errors: Errors
) -> list[Listing]:
    return [
        _experts(policy),
        _trials(selection),
        _stages(policy, selection.fits, error_name, errors),
    ]


def common_notes(selection: Selection) -> list[str]:
    notes = []
    unshown = len(selection.fits) - SETS_SHOWN
    if unshown > 0:
        notes.append(f"{unshown} more sets of experts have thresholds too.")
    unlabelled = int((~selection.fits[0].data.known).sum())
    if unlabelled:
        notes.append(f"{unlabelled:,} windows had no label, or no single one, and were left out.")
    return notes


def _experts(policy: Policy) -> Listing:
    assert policy.model
    rows = []
    for (name, expert), frames in zip(policy.experts.items(), policy.model.levels[-1], strict=True):
        gated = []
        span = "-"
        scale = policy.model.scales.get(name)
        if scale:
            span = f"{number(scale.scores[0])} to {number(scale.scores[-1])}"
            gated += [f"code {code:g}" for code in scale.failure_codes]
            if scale.highest < UNBOUNDED:
                gated.append(f"above {number(scale.highest)}")
            if scale.lowest > -UNBOUNDED:
                gated.append(f"below {number(scale.lowest)}")
        if expert.min_density:
            gated.append(f"density under {number(expert.min_density)}")
        rows.append(
            [name, expert.role, expert.input, span, ", ".join(gated) or "-", str(frames or "-")]
        )
    return Listing("Experts", ["expert", "role", "input", "usual range", "gated", "frames"], rows)


def _trials(selection: Selection) -> Listing:
    rows = []
    for trial in selection.trials:
        recipe = trial.fitted.recipe
        mark = "chosen" if recipe == selection.fits[0].recipe else ""
        rows.append([recipe.combiner, recipe.pool, f"{trial.loss:.4f}", mark])
    return Listing("Cross-validation", ["combiner", "pool", "loss (bits)", ""], rows)


def _stages(policy: Policy, fits: list[Fitted], error_name: str, errors: Errors) -> Listing:
    assert policy.model
    rows = []
    for fitted, stage in zip(fits[:SETS_SHOWN], policy.model.stages, strict=False):
        names = ", ".join(policy.names[expert] for expert in fitted.experts)
        threshold = stage.thresholds[-1]
        error = "too little data"
        if threshold is not None:
            wrong = errors(fitted, threshold)
            if len(wrong):
                error = percent(float(wrong.mean()))
        rows.append([names, number(threshold), error])
    return Listing("Thresholds at full length", ["experts present", "threshold", error_name], rows)
