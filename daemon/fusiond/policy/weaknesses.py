"""What a trained policy does not guard against, in words for `check` and the daemon's log."""

from fusiond.policy.schema import Policy


def factors_of(policy: Policy) -> tuple[tuple[str, ...], ...]:
    """Unless a model says otherwise, each matcher measures a trait of its own."""
    if policy.trained and policy.trained.factors:
        return policy.trained.factors.matchers
    return tuple((name,) for name in policy.matchers)


def weaknesses(policy: Policy) -> list[str]:
    model = policy.trained
    if model is None or policy.task.needs_posteriors:
        return []
    found = []
    if len(factors_of(policy)) > 1 and not (model.factors and model.factors.stolen_far):
        cure = "it was trained to do without" if model.factors else "train it again"
        found.append(
            f"the model lacks the guard against one stolen factor, such as a photograph: {cure}"
        )
    if policy.first_step and policy.first_step.model and not policy.first_step.model.factors:
        found.append("the model's first step accepts on one factor, which a thief may have")
    scales = policy.search_model.scales if policy.search_model else {}
    if not all(scale.rise_proof for scale in scales.values()):
        found.append(
            "the model admits more strangers in better conditions than it saw: train it again, "
            "without --steady"
        )
    return found
