"""What a site itself ran, for trying another model or policy on its history."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from msgspec.structs import asdict, replace

from fusiond.config import Settings
from fusiond.history.archive import Archive
from fusiond.history.export import Selection, observed_entries, refuse_several_policies
from fusiond.policy.model_file import read_model
from fusiond.policy.schema import Expert, Policy


@dataclass(frozen=True)
class SitePolicy:
    """The policy of a history's newest observations, and every expert that it has ever had."""

    latest: Policy
    experts: dict[str, Expert]

    @classmethod
    def of(cls, archive: Archive, selection: Selection) -> Self:
        last_used: dict[str, float] = {}
        names: set[str] = set()
        for partition in range(archive.partitions):
            for entry in observed_entries(archive, partition, selection):
                last_used[entry.policy] = max(entry.now, last_used.get(entry.policy, entry.now))
                names.add(entry.route)
        refuse_several_policies(names)
        if not last_used:
            raise selection.found_nothing()
        policies = [archive.policy(hash_) for hash_ in sorted(last_used, key=last_used.__getitem__)]
        return cls(policies[-1], {n: e for policy in policies for n, e in policy.experts.items()})

    def under(self, model: Path) -> Policy:
        """That model, with those of the site's settings that may stand beside it."""
        file = read_model(model)
        site = self.latest
        stated: dict[str, Any] = {"experts": {}}
        if site.window.kind == file.policy.window.kind:
            window = asdict(site.window).items()
            stated["window"] = {key: value for key, value in window if file.leaves_open(key)}
            stated["window"]["visits"] = bool(site.window.visits)
        for name, expert in site.experts.items():
            trained = file.policy.experts.get(name)
            unused = trained is None or trained.role == "shadow"
            beside = file.policy.search_model and expert.role in ("claim", "liveness")
            if trained is None or (beside and (unused or trained.role == expert.role)):
                stated["experts"][name] = asdict(expert)
            elif expert.required and not unused:
                stated["experts"][name] = {"required": True}
        classes = file.policy.fusion.classes
        if site.fusion.nobody and set(site.fusion.nobody) <= set(classes):
            stated["fusion"] = {"nobody": site.fusion.nobody}
        policy = Settings(stated=stated).policy(model)
        if site.window.kind == policy.window.kind:
            policy = replace(policy, lockout=site.lockout)
        # With no model, the site's thresholds were its whole rule, which this model replaces.
        return self._with_floors(policy) if site.trained else policy

    def _with_floors(self, policy: Policy) -> Policy:
        """The vendors' thresholds that the site set beside its own model."""
        experts = dict(policy.experts)
        for name, own in self.latest.experts.items():
            tried = experts.get(name)
            if tried and tried.role == own.role == "matcher" and tried.input == own.input:
                experts[name] = replace(tried, threshold=own.threshold)
        return replace(policy, experts=experts)
