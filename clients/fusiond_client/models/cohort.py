"""Centres any matcher's scores on a cohort, so that one threshold suits everybody.

Some probes match everybody well, and some templates are matched well by everybody. So a score s
becomes

    s - (t + z) / 2

where t is the mean of the probe's three best scores against the cohort's templates, and z the mean
of the three best cohort people's scores against the claimed template.

The trap is an impostor who is in the cohort. Their own template raises t, so they look easier to
refuse than any stranger, and a threshold trained on them lets too many strangers in. So a score
leaves here in one of two ways:

- `scores` must be told who it really was, and leaves that person out of the cohort.
- `publish` cannot know, so it sends only under a version that `fusiond train` and `eval` refuse.
"""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fusiond_client import values
from fusiond_client.expert import AsyncExpert, Expert
from fusiond_client.labels import CENTRED_BLIND, means_nobody
from fusiond_client.models.gaussians import Array
from fusiond_client.names import name_key
from fusiond_client.values import Id

Template = TypeVar("Template")
Probes = TypeVar("Probes")

_BEST = 3
_FEWEST_PEOPLE = 10


class Cohort(Generic[Template, Probes]):
    """One matcher, the people on whom its scores are centred, and those who may be claimed.

    `compare(probes, template)` gives a score for each of several probes. `people` has a template
    and some probes for each of the cohort, by their real name. With `distance`, lower is better,
    and scores are taken as -log(distance). A centred score is always a similarity.

    >>> people = {n: (float(n), np.array([n + 0.5])) for n in range(10)}
    >>> cohort = Cohort(lambda probes, template: -abs(probes - template), people)
    >>> cohort.enrol("ann", 20.0)
    >>> cohort.scores(np.array([20.0, 9.0]), claim="ann", subject="ann").tolist()
    [11.75, -4.75]
    """

    def __init__(
        self,
        compare: Callable[[Probes, Template], ArrayLike],
        people: Mapping[Any, tuple[Template, Probes]],
        *,
        distance: bool = False,
    ) -> None:
        self._compare = compare
        self._distance = distance
        self._people = {_key("a name", name): own for name, own in people.items()}
        if len(self._people) < len(people):
            raise ValueError("two of the cohort have forms of one name")
        if len(people) < _FEWEST_PEOPLE:
            raise ValueError(f"a cohort needs {_FEWEST_PEOPLE} people, and is best with 25 to 30")
        self._enrolled: dict[str, tuple[str, Template, dict[str, float]]] = {}

    def enrol(self, person: Id, template: Template) -> None:
        """Adds or replaces somebody who may be claimed. They may be of the cohort too."""
        name = values.text("person", person)
        key = name_key(name)
        if key in self._enrolled and self._enrolled[key][0] != name:
            raise ValueError("another form of this name is enrolled: forget it first")
        others = {other: own for other, own in self._people.items() if other != key}
        if any(theirs is template for theirs, _ in others.values()):
            raise ValueError("the cohort has this template under another name: use one name")
        imitations = {
            other: float(self._similarities(probes, template).mean())
            for other, (_, probes) in others.items()
        }
        self._enrolled[key] = (name, template, imitations)

    def forget(self, person: Id) -> None:
        """Raises KeyError if they are not enrolled. The cohort itself never changes."""
        if self._enrolled.pop(_key("person", person), None) is None:
            raise KeyError("this person is not enrolled")

    def scores(self, probes: Probes, *, claim: Id, subject: Id) -> Array:
        """For a table to train or evaluate on. `subject` is who gave the probes."""
        if means_nobody(subject):
            raise ValueError("subject must name who it really was: if nobody knows, use publish")
        return self._centred(probes, _key("claim", claim), _key("subject", subject))

    def publish(
        self, expert: Expert | AsyncExpert, attempt: Id, probes: Probes, *, claim: Id, **more: Any
    ) -> Any:
        """Sends a score for each probe by `expert.publish_many`, which also gets `more`."""
        if not (expert.version or "").endswith(CENTRED_BLIND):
            raise ValueError(
                f'give the expert a version that ends in "{CENTRED_BLIND}", so that these scores '
                "are never trained on by mistake"
            )
        scores = self._centred(probes, _key("claim", claim), subject=None)
        return expert.publish_many(attempt, scores, claim=claim, **more)

    def _centred(self, probes: Probes, claim: str, subject: str | None) -> Array:
        enrolled = self._enrolled.get(claim)
        if enrolled is None:
            raise ValueError("the claim is not enrolled")
        _, template, imitations = enrolled
        others = [other for other in imitations if other != subject]
        t = _mean_of_best([self._similarities(probes, self._people[other][0]) for other in others])
        z = _mean_of_best([imitations[other] for other in others])
        centred: Array = self._similarities(probes, template) - (t + z) / 2
        return centred

    def _similarities(self, probes: Probes, template: Template) -> Array:
        scores = np.asarray(self._compare(probes, template), float)
        if scores.ndim != 1 or not len(scores):
            raise ValueError("compare must give one score for each of one or more probes")
        if not np.isfinite(scores).all() or (self._distance and (scores <= 0).any()):
            raise ValueError("compare must give finite numbers, and distances above 0")
        similarities: Array = -np.log(scores) if self._distance else scores
        return similarities


def _key(what: str, name: Id) -> str:
    return name_key(values.text(what, name))


def _mean_of_best(by_person: ArrayLike) -> Array:
    mean: Array = np.sort(by_person, axis=0)[-_BEST:].mean(0)
    return mean
