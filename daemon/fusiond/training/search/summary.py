"""What the training of a search inferred and promises, for the user to check."""

import numpy as np

from fusiond.evaluation.truth import Labelled
from fusiond.fusion.search.evidence import model_of
from fusiond.policy.schema import Policy
from fusiond.terminal import number, percent
from fusiond.training.ceiling import FEW_PEOPLE, attempts_needed, headcount
from fusiond.training.search.examples import Examples
from fusiond.training.trained import SETS_SHOWN, Listing


def listings(policy: Policy) -> list[Listing]:
    return [_experts(policy), _thresholds(policy)]


def _experts(policy: Policy) -> Listing:
    rows = []
    for name, expert in policy.experts.items():
        scale = model_of(policy).scales.get(name)
        learned = ["-"] * 4
        if scale:
            learned = [
                str(scale.depth),
                percent(scale.discount),
                percent(float(np.exp(scale.absent))),
                f"{scale.few_frames} to {scale.many_frames}",
            ]
        rows.append([name, expert.role, "-" if expert.role == "claim" else expert.input, *learned])
    headers = ["places used", "weight of rivals", "member unlisted", "frames"]
    return Listing("Experts", ["expert", "role", "input", *headers], rows)


def _thresholds(policy: Policy) -> Listing:
    model = model_of(policy)
    rows = []
    for limits in model.plain_limits[:SETS_SHOWN]:
        unlisted = sum(model.scales[name].absent for name in limits.experts)
        claim = "not trained" if limits.claim is None else number(limits.claim + unlisted)
        search = ["not trained", "-"]
        if limits.search:
            search = [
                number(limits.search[0].threshold + unlisted),
                f"{limits.search[-1].gallery:,}",
            ]
        rows.append([", ".join(limits.experts), claim, *search])
    headers = ["matchers present", "with a claim", "in a search", "largest gallery"]
    return Listing("Thresholds on llr, for windows like these", headers, rows)


def notes(
    policy: Policy, windows: Labelled, examples: Examples, refused: float, search_far: float
) -> list[str]:
    """`refused` is the share of members' windows, and `search_far` the lowest rate for a search."""
    model = model_of(policy)
    visitors = examples.visitors
    used = examples.strangers.per_window > 0
    people = headcount(visitors.person[used])
    rate = f"{percent(model.far)} of the time, with {percent(model.confidence)} confidence"
    found = [
        f"Learned from {headcount(visitors.visit[used]):,} visits by {people:,} people, of which "
        f"{headcount(visitors.visit[used & visitors.stranger]):,} were by strangers. Each member "
        "also stood in for a stranger, with their own name struck from their lists."
    ]
    if model.largest_gallery:
        found.append(
            f"A stranger's window is accepted at most {rate}, in a gallery of up to "
            f"{model.largest_gallery:,} people. Past that a search is not_trained: more visits "
            "raise the limit. A false claim is held to the same rate, in any gallery."
        )
        found.append(f"Searches refuse {percent(refused)} of these members' own windows.")
    else:
        found.append(
            f"Only claims are trained: a false one is accepted at most {rate}. True claims are "
            f"refused in {percent(refused)} of these members' own windows."
        )
        found.append(
            "A window with no claim will be not_trained. Searches at this rate need "
            f"{attempts_needed(model.far, model.confidence):,} visits or more, and the lowest "
            f"that these may support is --far {search_far:.2g}."
        )
    if not all(scale.rise_proof for scale in model.scales.values()):
        found.append("With --steady, conditions better than these will let more strangers in.")
    if model.looks:
        first = ", ".join(f"{count} from {name}" for name, count in model.looks[0].frames.items())
        found.append(
            f"It decides early, under the same rate: the first of {len(model.looks)} looks comes "
            f"once the lists number {first}."
        )
    elif policy.window.kind == "attempt":
        found.append(
            "It has no early looks, so a visitor waits for an end or for the whole window."
        )
    if people < FEW_PEOPLE:
        found.append(
            f"{people} people say little about strangers, so the thresholds are strict, and fixed "
            "ones may serve better: compare the two with eval before you switch. With guests to "
            f"make {FEW_PEOPLE} people or more, fewer members will be refused."
        )
    return found + _left_out(windows, examples)


def _left_out(windows: Labelled, examples: Examples) -> list[str]:
    visitors = examples.visitors
    found = []
    members = examples.members
    seen = members.person[members.person == visitors.subject[members.window, None]]
    unseen = len(np.setdiff1d(visitors.subject[visitors.members], seen))
    if unseen:
        found.append(
            f"{unseen:,} members are never on their own lists. If the sensors spell them another "
            "way, they were taken for look-alikes, and the thresholds are too strict."
        )
    unused = np.count_nonzero(~visitors.members & ~visitors.stranger)
    if unused:
        found.append(
            f"{unused:,} of {len(windows.label):,} windows were left out, as attacks or for not "
            "saying who the visitor was."
        )
    return found
