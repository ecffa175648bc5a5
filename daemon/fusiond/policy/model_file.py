"""The model file: a trained policy as versioned JSON, and which settings may go with it."""

import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from fusiond.errors import InputError
from fusiond.limits import MAX_MODEL_BYTES
from fusiond.policy.schema import Policy

FORMAT = "fusiond-model"
VERSIONS = (1, 2, 3)  # each only adds fields, and the last is written

# The false-accept rate does not depend on these, or they can only lower it.
_FREE = {
    "cooldown_seconds",
    "max_age_seconds",
    "max_observations",
    "changes_only",
    "required",
    "nobody",
    "visits",
    "early",
    "step_up_seconds",
}
# A model has no use for these. Beside one, they would only mislead.
_UNUSED = {"rule", "threshold", "stay_threshold", "expert_priors", "weight"}
_BESIDE_A_SEARCH = ("claim", "liveness")


class ModelFile(Struct, forbid_unknown_fields=True, omit_defaults=True):
    policy: Policy
    timed: bool  # whether training knew how long a window is
    release: str | None = None  # of the fusiond that trained it
    data_sha256: str | None = None  # of the table that it was trained on

    @property
    def sha256(self) -> str:
        """The checksum in its file."""
        return _checksum(msgspec.to_builtins(self))

    def leaves_open(self, key: str) -> bool:
        """Whether a site may give this setting any value."""
        return key in _FREE or (key == "seconds" and not self.timed)

    def settings_with(self, stated: dict[str, Any], *, tried: bool) -> dict[str, Any]:
        """The policy's sections, with a configuration's on top.

        A model that is only `tried` also replaces what the configuration says of fixed fusion.
        """
        policy = self.policy
        added = stated.get("experts", {})
        experts = {
            name: self._expert(name, added.get(name, {}), tried)
            for name in dict.fromkeys([*policy.experts, *added])
        }
        model = policy.model and policy.model.with_unused(len(experts) - len(policy.experts))
        # Only the configuration itself can turn lockout off.
        lockout = policy.lockout if policy.lockout and policy.lockout.enabled else None
        return {
            "experts": experts,
            "window": self._merged("window", policy.window, stated.get("window", {}), tried),
            "fusion": self._merged("fusion", policy.fusion, stated.get("fusion", {}), tried),
            "lockout": stated.get("lockout", lockout),
            "model": model,
            "search_model": policy.search_model,
        }

    def _expert(self, name: str, given: dict[str, Any], tried: bool) -> dict[str, Any]:
        """One expert's section, from the model's and the configuration's, of which one is there."""
        trained = self.policy.experts.get(name)
        trained_role = trained.role if trained else "shadow"
        role = given.get("role", trained_role)
        # A search's promise rests on its matchers alone, so the others are the configuration's.
        beside = _BESIDE_A_SEARCH if self.policy.search_model else ()
        if role in beside and trained_role == "shadow":
            return given
        if trained and role in beside and role == trained_role:
            return msgspec.structs.asdict(trained) | given
        if trained:
            return self._merged(f"experts.{name}", trained, given, tried)
        if given.get("role") != "shadow" and not tried:
            roles = " or ".join(f'"{role}"' for role in ("shadow", *beside))
            raise InputError(f"experts.{name} is not in the model: it needs role = {roles}")
        input_ = given.get("input", "probability")
        return {"role": "shadow", "input": input_, "version": given.get("version")}

    def _merged(
        self, where: str, trained: Struct, given: dict[str, Any], tried: bool
    ) -> dict[str, Any]:
        """One trained section, with those of the given keys that keep its promise."""
        section = msgspec.structs.asdict(trained)
        for key, stated in given.items():
            value = tuple(stated) if isinstance(stated, list) else stated
            own = section[key]
            # A liveness expert outside the model keeps a threshold of its own.
            unused = key in _UNUSED and not (section.get("role") == "liveness" and own)
            same_pool = key == "pool" and not own and value == self.policy.fusion.pool
            # A vendor's threshold can only refuse more.
            is_floor = key == "threshold" and self._takes_a_floor(section) and not tried
            if self.leaves_open(key) or (key == "version" and not own) or is_floor:
                section[key] = value
            elif tried and (unused or key == "pool" or value == "shadow"):
                continue
            elif unused or (value != own and not same_pool):
                has = "takes its place" if unused or own is None else f"has {own!r}"
                raise InputError(f"{where}.{key} contradicts the model, which {has}: remove it")
        return section

    def _takes_a_floor(self, section: dict[str, Any]) -> bool:
        return section.get("role") == "matcher" and section["input"] != "probability"


def _checksum(content: object) -> str:
    """Of the values, so that reformatting the file does no harm."""
    values = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def write_model(model: ModelFile, path: Path) -> None:
    content = msgspec.to_builtins(model)
    whole = {"format": FORMAT, "version": VERSIONS[-1], "sha256": _checksum(content), **content}
    # Renamed into place, so that a daemon that restarts meanwhile never finds half a model.
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(whole), indent=1) + b"\n")
    draft.replace(path)


def read_model(path: Path) -> ModelFile:
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise InputError(f"{path} is larger than {MAX_MODEL_BYTES >> 20} MiB")
        content = msgspec.json.decode(path.read_text("utf-8-sig"))
        if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
            raise InputError(f"{path} is not a fusiond model")
        version = content.pop("version", None)
        if version not in VERSIONS:
            raise InputError(
                f"{path} has format {version}, and this fusiond reads 1 to {max(VERSIONS)}"
            )
        if content.pop("sha256", None) != _checksum(content):
            raise InputError(f"{path} is damaged or was edited: its checksum is wrong")
        model = msgspec.convert(content, ModelFile)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if model.policy.trained is None:
        raise InputError(f"{path} is damaged: it holds nothing trained")
    return model
