"""The combiners and rules as scikit-learn estimators, on the code that the daemon runs.

X has a row for each attempt: (attempts, experts) of scores, or (attempts, experts, classes) of
posteriors in the order of `classes_`. NaN means that an expert said nothing.

Two classes mean verification. Which of them is genuine is read from their names, never from their
order, and names that leave it in doubt are refused. More classes mean identification.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from fusiond.columns.arrays import Floats, Ints
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import ACCEPT, Verdicts
from fusiond.config import Settings
from fusiond.engine.offline import rows_at
from fusiond.errors import InputError
from fusiond.fusion.combining import combine
from fusiond.fusion.judge import verdicts_on
from fusiond.fusion.pooling import Pooled, pool
from fusiond.policy.conversion import convert
from fusiond.policy.model_file import read_model, write_model
from fusiond.policy.rules import TIE
from fusiond.policy.schema import Expert, Policy
from fusiond.policy.strict import require
from fusiond.policy.tasks import VERIFICATION
from fusiond.policy.weaknesses import factors_of
from fusiond.tables.table import Table
from fusiond.training.options import DEFAULT_FAR, DEFAULT_STOLEN_FAR, Options
from fusiond.training.train import train
from fusiond_client.labels import genuine_place

__all__ = ["RuleFusion", "TrainedFusion"]

_NO_MARGIN = -1e3  # stands for a window that the model cannot judge


class _Fusing(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """What both estimators share: arrays become windows, which the daemon's judge decides."""

    genuine: object
    policy_: Policy
    _classes: tuple[str, ...]  # as the policy names them
    _order: Ints  # for each of the policy's classes, its place in `classes_`

    def _begin(self, X: ArrayLike, y: ArrayLike) -> tuple[Table, Ints]:
        """Notes the classes and experts. Gives X as a table, and y as the policy's classes."""
        # A fit that fails must not leave the old policy under the new classes.
        self.__dict__.pop("policy_", None)
        check_consistent_length(X, y)
        self.classes_, place = np.unique(column_or_1d(y), return_inverse=True)
        shape = np.shape(X)
        require(len(shape) in (2, 3), "X must be attempts by experts, or by classes too")
        expected = shape[2] if len(shape) == 3 else 2
        require(
            len(self.classes_) == expected,
            f"y has {len(self.classes_)} classes: scores need two classes in y, and posteriors "
            "one for each of theirs",
        )
        if expected == 2:
            self._verify()
        else:
            self._identify(tuple(map(str, self.classes_)))
        columns = list(getattr(X, "columns", []))
        self._name_experts(columns or [f"expert{number}" for number in range(shape[1])])
        if not columns or not all(isinstance(name, str) for name in columns):
            del self.feature_names_in_
        return self._table(X), self._order.argsort()[place]

    def _verify(self) -> None:
        names = self.classes_.tolist()
        if self.genuine is None:
            genuine = genuine_place(names)
        else:
            require(self.genuine in names, f"genuine is {self.genuine!r}, but y holds {names}")
            genuine = names.index(self.genuine)
        if genuine is None:
            raise InputError(
                f"cannot tell which of {names[0]!r} and {names[1]!r} is the class to accept: "
                "name it with genuine=, or give y as True and False"
            )
        self._classes = VERIFICATION
        self._order = np.array([1 - genuine, genuine])

    def _identify(self, classes: tuple[str, ...]) -> None:
        require(self.genuine is None, "genuine is for two classes")
        self._classes = classes
        self._order = np.arange(len(classes))

    def _name_experts(self, names: Sequence[object]) -> None:
        self.experts_ = [str(name) for name in names]
        require(len(set(self.experts_)) == len(names), "the columns of X need different names")
        self.n_features_in_ = len(names)
        self.feature_names_in_ = np.array(self.experts_, object)

    @property
    def _verifies(self) -> bool:
        check_is_fitted(self, "policy_")
        return self._classes == VERIFICATION

    def _table(self, X: ArrayLike) -> Table:
        values = check_array(X, dtype=float, ensure_all_finite="allow-nan", allow_nd=True)
        attempts, experts = values.shape[:2]
        if experts != self.n_features_in_:
            raise InputError(f"X has {experts} experts, but {self.n_features_in_} were fitted")
        if hasattr(X, "columns") and list(map(str, X.columns)) != self.experts_:
            raise InputError(f"X must have the columns {', '.join(self.experts_)}, in that order")
        attempt = Coded(list(map(str, range(attempts))), np.arange(attempts).repeat(experts))
        expert = Coded(self.experts_, np.tile(np.arange(experts), attempts))
        if values.ndim == 2:
            batch = Batch(attempt, expert, values.ravel())
        else:
            classes = len(self.classes_)
            require(values.shape[2:] == (classes,), f"X needs posteriors over {classes} classes")
            posterior = values.reshape(-1, classes)[:, self._order]
            batch = Batch(attempt, expert, np.full(len(posterior), np.nan), posterior)
        return Table(batch, self._classes, where=lambda row: f"row {row // experts} of X")

    def _pooled(self, X: ArrayLike) -> Pooled:
        check_is_fitted(self, "policy_")
        batch = self._table(X).fitted_to(self.policy_).batch
        sizes = np.full(len(batch) // self.n_features_in_, self.n_features_in_)
        return pool(self.policy_, rows_at(self.policy_, batch, np.arange(len(batch)), sizes))

    def _verdicts(self, X: ArrayLike) -> Verdicts:
        pooled = self._pooled(X)
        return verdicts_on(self.policy_, pooled)

    def predict(self, X: ArrayLike) -> Any:
        """With two classes, genuine only where the daemon would accept. Else the likeliest."""
        if not self._verifies:
            return self.classes_[self.predict_proba(X).argmax(1)]
        impostor, genuine = self._order
        return self.classes_[np.where(self._verdicts(X).outcome == ACCEPT, genuine, impostor)]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Attempts by `classes_`, under equal priors. It is uniform where nothing can be fused."""
        pooled = self._pooled(X)
        scores = np.nan_to_num(combine(self.policy_, pooled).scores.clip(0, 1), nan=1.0)
        shares: Floats = scores / scores.sum(1, keepdims=True)
        return shares[:, self._order.argsort()]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "policy_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags


class RuleFusion(_Fusing):
    """A fixed rule of docs/rules.md, on probabilities of genuine. Fitting only notes the classes.

    `weights` has a number for each expert. `genuine` is the class to accept, where the names of the
    two leave that in doubt.

    >>> scores = [[0.9, 0.3], [0.2, 0.4]]
    >>> RuleFusion(weights=[3, 1]).fit(scores, ["bonafide", "spoof"]).predict(scores).tolist()
    ['bonafide', 'spoof']
    """

    def __init__(
        self,
        rule: str = "sum",
        threshold: float = 0.5,
        weights: ArrayLike | None = None,
        min_experts: int | None = None,
        genuine: object = None,
    ) -> None:
        self.rule = rule
        self.threshold = threshold
        self.weights = weights
        self.min_experts = min_experts
        self.genuine = genuine

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        table, _ = self._begin(X, y)
        count = self.n_features_in_
        weights = np.asarray(1.0 if self.weights is None else self.weights, float)
        require(weights.shape in ((), (1,), (count,)), f"weights needs {count} numbers")
        each = np.broadcast_to(weights, count).tolist()
        experts = {name: {"weight": w} for name, w in zip(self.experts_, each, strict=True)}
        fusion = {
            "rule": _plain(self.rule),
            "threshold": _plain(self.threshold),
            "classes": table.classes,
            "min_experts": _plain(self.min_experts),
        }
        self.policy_ = convert({"experts": experts, "fusion": fusion}, Policy)
        return self


class TrainedFusion(_Fusing):
    """All of `fusiond train`, for attempts of one frame.

    `combiner` is a name from docs/training.md, or None to choose by cross-validation. With two
    classes, `far` is a ceiling for `predict`. `liveness` names columns, and needs `attack` in
    `fit`. `genuine` is the class to accept, where the names of the two leave that in doubt.
    `stolen_far` is the ceiling for somebody who has one factor, or None to do without. Each of
    `factors` names columns that measure one trait.

    After fitting, `combiner_` is the combiner that was chosen, and `notes_` lists what the model
    promises and what that assumes.

    >>> is_genuine = np.arange(1000) % 4 == 0
    >>> X = np.random.default_rng(0).normal(size=(1000, 2)) + 3 * is_genuine[:, None]
    >>> TrainedFusion(far=0.02).fit(X, is_genuine).predict([[3, 3], [0, 0]]).tolist()
    [True, False]
    """

    def __init__(
        self,
        combiner: str | None = None,
        far: float = DEFAULT_FAR,
        confidence: float = 0.95,
        min_experts: int | None = None,
        liveness: Sequence[str] = (),
        genuine: object = None,
        stolen_far: float | None = DEFAULT_STOLEN_FAR,
        factors: Sequence[Sequence[str]] = (),
    ) -> None:
        self.combiner = combiner
        self.far = far
        self.confidence = confidence
        self.min_experts = min_experts
        self.liveness = liveness
        self.genuine = genuine
        self.stolen_far = stolen_far
        self.factors = factors

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        claim: ArrayLike | None = None,
        subject: ArrayLike | None = None,
        attack: ArrayLike | None = None,
    ) -> Self:
        """`claim` and `subject` say who took part, and `attack` is True for each attack."""
        options = self._options()
        table, target = self._begin(X, y)
        check_consistent_length(X, claim, subject, attack)
        if self._classes != VERIFICATION:
            options = dataclasses.replace(options, far=None)
        labels = list(table.classes)
        if attack is not None:
            is_attack = np.asarray(attack)
            require(np.isin(is_attack, (0, 1)).all(), "attack must be True or False for each row")
            target = np.where(is_attack, len(labels), target)
            labels.append("attack")
        facts = {"label": Coded(labels, target)}
        for name, people in (("claim", claim), ("subject", subject)):
            if people is not None:
                facts[name] = _people(people)
        by_row = {name: column[table.batch.attempt.codes] for name, column in facts.items()}

        # Listed as a configuration would list them, the model keeps the order of the columns.
        file = replace(Settings().file, experts=dict.fromkeys(self.experts_, Expert()))
        trained = train(dataclasses.replace(table, facts=by_row), Settings(file=file), options)
        self._file = trained.file
        self.notes_ = trained.notes
        self.policy_ = trained.file.policy
        return self

    def _options(self) -> Options:
        liveness = [self.liveness] if isinstance(self.liveness, str) else self.liveness
        require(np.ndim(liveness) == 1, "liveness must be a list of column names")
        require(all(np.ndim(own) == 1 for own in self.factors), "each factor lists column names")
        return Options(
            far=_plain(self.far),
            stolen_far=_plain(self.stolen_far),
            factors=tuple(tuple(map(str, factor)) for factor in self.factors),
            confidence=_plain(self.confidence),
            min_experts=_plain(self.min_experts),
            liveness=tuple(map(str, liveness)),
            combiner=_plain(self.combiner),
        )

    @property
    def combiner_(self) -> str:
        check_is_fitted(self, "policy_")
        assert self.policy_.model
        return self.policy_.model.combiner

    def decision_function(self, X: ArrayLike) -> Floats:
        """With two classes, how far `llr` is from its threshold, toward `classes_[1]`."""
        if not self._verifies:
            return self.predict_proba(X)
        verdicts = self._verdicts(X)
        margin = np.nan_to_num(verdicts.llr - verdicts.threshold, nan=_NO_MARGIN)
        toward_genuine = np.where(verdicts.outcome == ACCEPT, margin, np.minimum(margin, -TIE))
        _, genuine = self._order
        return toward_genuine if genuine == 1 else -toward_genuine

    def llr(self, X: ArrayLike) -> Floats:
        """Natural-log likelihood ratios of genuine, NaN where the model has none."""
        return self._verdicts(X).llr

    def save(self, path: str | Path) -> None:
        """As a model file for `fusiond serve`."""
        check_is_fitted(self, "policy_")
        write_model(self._file, Path(path))

    @classmethod
    def load(
        cls, path: str | Path, classes: Sequence[object] = (False, True), genuine: object = None
    ) -> Self:
        """A fitted estimator, from a file that `save` or `fusiond train` wrote.

        A verification model holds no words for its two classes, so it predicts these `classes`.
        X needs the columns in `feature_names_in_`: the model's experts, without its shadows.
        """
        file = read_model(Path(path))
        policy = file.policy
        if policy.model is None:
            raise InputError(f"{path} was trained on candidate lists, which no estimator takes")
        factors = policy.model.factors
        roles = {name: expert.role for name, expert in policy.experts.items()}
        loaded = cls(
            combiner=policy.model.combiner,
            far=policy.model.far or DEFAULT_FAR,
            confidence=policy.model.confidence,
            min_experts=policy.fusion.min_experts,
            liveness=tuple(name for name, role in roles.items() if role == "liveness"),
            genuine=genuine,
            stolen_far=factors.stolen_far if factors else DEFAULT_STOLEN_FAR,
            factors=factors_of(policy),
        )
        if policy.fusion.classes == VERIFICATION:
            loaded.classes_ = np.unique(np.asarray(classes))
            require(len(loaded.classes_) == 2, "a verification model has two classes")
            loaded._verify()
        else:
            loaded.classes_ = np.array(policy.fusion.classes)
            loaded._identify(policy.fusion.classes)
        loaded._name_experts([name for name, role in roles.items() if role != "shadow"])
        loaded._file = file
        loaded.policy_ = policy
        return loaded


def _plain(value: Any) -> Any:
    """A parameter grid hands over numpy's scalars."""
    return value.item() if isinstance(value, np.generic) else value


def _people(names: ArrayLike) -> Coded:
    """None and NaN name nobody."""
    listed = np.asarray(names, object).tolist()
    return Coded.of(
        [None if str(name) in ("None", "nan", "<NA>") else str(name) for name in listed]
    )
