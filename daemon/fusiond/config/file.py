"""Reads the TOML file, and builds its policies."""

import dataclasses
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field
from msgspec.structs import replace

from fusiond.columns.decisions import DEFAULT_ROUTE
from fusiond.config.site import Cluster, DaemonSection, Retention, Site, path_from, site_of
from fusiond.errors import InputError, suggestion
from fusiond.limits import MAX_CONFIG_BYTES, MAX_POLICIES, Limits
from fusiond.policy.conversion import convert
from fusiond.policy.lockout import Lockout, in_force
from fusiond.policy.model_file import read_model
from fusiond.policy.routes import Route, Routes
from fusiond.policy.schema import Expert, Fusion, Policy, Window
from fusiond.policy.strict import Section, require
from fusiond.policy.tasks import VERIFICATION
from fusiond.policy.tasks.identification import refuse_verdict_words
from fusiond_client.wire import MAX_ID_BYTES

_POLICY_SECTIONS = ("experts", "window", "fusion", "lockout")


class _PolicySections(Section, frozen=True):
    window: Window = field(default_factory=Window)
    fusion: Fusion = field(default_factory=Fusion)
    lockout: Lockout | None = None
    experts: dict[str, Expert] = field(default_factory=dict)


class _NamedPolicy(_PolicySections, frozen=True, kw_only=True):
    prefix: Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES)]


class _File(_PolicySections, frozen=True):
    daemon: DaemonSection = field(default_factory=DaemonSection)
    retention: Retention = field(default_factory=Retention)
    limits: Limits = field(default_factory=Limits)
    cluster: Cluster | None = None
    policies: dict[str, _NamedPolicy] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Config(Site):
    """All that a daemon runs on."""

    routes: Routes


@dataclass(frozen=True)
class Settings:
    """A file whose sections are each valid, though they may not yet make a policy.

    The policy meant is the one in the top-level sections, or after `named` the one of that name.
    """

    path: Path | None = None
    file: _File = dataclasses.field(default_factory=_File)
    stated: dict[str, Any] = dataclasses.field(default_factory=dict)  # the TOML as written
    models: dict[str, Path] = dataclasses.field(default_factory=dict)  # by policy
    name: str = DEFAULT_ROUTE

    @property
    def model(self) -> Path | None:
        return self.models.get(self.name)

    @property
    def has_policy(self) -> bool:
        return bool(self.model or self.file.experts)

    def site(self) -> Site:
        with _naming(self.path):
            return site_of(self.file, self.path.absolute().parent if self.path else Path.cwd())

    def named(self, name: str) -> "Settings":
        """As if `[policies.NAME]` stood at the top. It takes nothing from there but `[lockout]`."""
        if name == DEFAULT_ROUTE:
            return self
        if name not in self.file.policies:
            hint = suggestion(name, [DEFAULT_ROUTE, *self.file.policies])
            raise InputError(f"no policy is named {name!r}: {hint}")
        own = self.file.policies[name]
        stated = self.stated["policies"][name].copy()
        lockout = own.lockout
        if lockout is None and self.file.lockout and own.window.kind == "attempt":
            lockout = self.file.lockout
            stated["lockout"] = self.stated["lockout"]
        file = replace(
            self.file,
            window=own.window,
            fusion=own.fusion,
            lockout=lockout,
            experts=own.experts,
            policies={},
        )
        return Settings(self.path, file, stated, self.models, name)

    def policy(self, model: Path | None = None) -> Policy:
        """`model` is tried in place of the file's own way of fusing."""
        path = model or self.model
        trained = read_model(path) if path else None
        with _naming(self.path, self.name):
            if trained:
                sections = trained.settings_with(self.stated, tried=bool(model))
            else:
                require(self.file.experts, "no experts: add a section such as [experts.face]")
                sections = {name: getattr(self.file, name) for name in _POLICY_SECTIONS}
            return with_defaults(convert(sections, Policy))

    def routes(self) -> Routes:
        """Every policy in the file."""
        routes = [
            Route(name, own.prefix, self.named(name).policy())
            for name, own in self.file.policies.items()
        ]
        if routes and not self.has_policy:
            # Left there, they would look like defaults for the named policies, which they are not.
            with _naming(self.path):
                require(
                    not self.stated.keys() & {"window", "fusion"},
                    "[window] and [fusion] at the top belong to no policy, since it has no "
                    "experts: move them under each [policies.NAME]",
                )
            return Routes(routes)
        return Routes([Route(DEFAULT_ROUTE, "", self.policy()), *routes])


def with_defaults(policy: Policy) -> Policy:
    """The policy as it is run: by default with lockout, visits and early searches."""
    window = policy.window
    if window.kind != "attempt":
        return replace(policy, lockout=None)
    window = replace(window, visits=window.visits is not False)
    if window.early is None and policy.task.needs_lists:
        window = replace(window, early=True)
    return replace(policy, window=window, lockout=in_force(policy.lockout))


@contextmanager
def _naming(path: Path | None, policy: str = DEFAULT_ROUTE) -> Iterator[None]:
    """Start each error with where it is."""
    try:
        yield
    except InputError as error:
        places = [path, None if policy == DEFAULT_ROUTE else f"policies.{policy}", error]
        raise InputError(": ".join(str(place) for place in places if place)) from None


def read_settings(path: Path | None) -> Settings:
    if path is None:
        return Settings()
    with _naming(path):
        stated = _read_toml(path)
        models = _take_models(stated, path.absolute().parent)
        file = convert(stated, _File)
        _check_names_and_prefixes(file.policies)
        for sections in (file, *file.policies.values()):
            if sections.fusion.classes != VERIFICATION:
                refuse_verdict_words(sections.fusion.classes)
        return Settings(path, file, stated, models)


def _take_models(stated: dict[str, Any], folder: Path) -> dict[str, Path]:
    """Take each `fusion.model` out of the TOML, since a policy holds the model and not its path."""
    named = stated.get("policies")
    policies = (
        {**named, DEFAULT_ROUTE: stated} if isinstance(named, dict) else {DEFAULT_ROUTE: stated}
    )
    models = {}
    for name, sections in policies.items():
        fusion = sections.get("fusion") if isinstance(sections, dict) else None
        model = fusion.pop("model", None) if isinstance(fusion, dict) else None
        require(isinstance(model, str | None), "fusion.model must be the path of a file")
        if model:
            models[name] = path_from(folder, model)
    return models


def _check_names_and_prefixes(policies: dict[str, _NamedPolicy]) -> None:
    require(len(policies) <= MAX_POLICIES, f"there are more than {MAX_POLICIES} policies")
    owner_of: dict[str, str] = {}
    for name, policy in policies.items():
        require(
            re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name) and name != DEFAULT_ROUTE,
            f"policy {name!r}: a name is up to 64 letters, digits, _ and -, "
            f"and not {DEFAULT_ROUTE!r}",
        )
        owner = owner_of.setdefault(policy.prefix, name)
        require(owner == name, f"policies {owner} and {name} have the same prefix")


def load_config(path: Path) -> Config:
    settings = read_settings(path)
    return Config(routes=settings.routes(), **vars(settings.site()))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(f"larger than {MAX_CONFIG_BYTES} bytes")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(error.strerror) from None
    except UnicodeDecodeError:
        raise InputError("not UTF-8 text: use Save As, and choose the encoding UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"not valid TOML in UTF-8: {error}") from None
