"""The monitor's figures as Prometheus metrics. docs/monitoring.md lists them.

Every label value comes from the configuration or the key file, never from a message. The label
`policy` is left off while the default policy is the only one.
"""

from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version
from itertools import chain, product
from typing import Any

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from fusiond.backend.interface import Gauges
from fusiond.columns.arrays import Ints
from fusiond.columns.decisions import DEFAULT_ROUTE, OUTCOME_OF, OUTCOMES, Reason
from fusiond.history.grading import KINDS, Tally
from fusiond.server.monitoring.experts import SCORE_BUCKETS
from fusiond.server.monitoring.monitor import Monitor
from fusiond.server.monitoring.policies import Durations, PolicyFigures

_VERSION = version("fusiond")


def _family(name: str, text: str, values: Mapping[Any, Any] | float, *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"fusiond_{name}", text, labels=labels)
    if not isinstance(values, Mapping):
        values = {(): values}
    for key, value in values.items():
        family.add_metric([key] if isinstance(key, str) else key, float(value))
    return family


def _buckets(edges: list[float], counts: Ints) -> list[tuple[str, float]]:
    return list(zip([*map(str, edges), "+Inf"], counts.cumsum().tolist(), strict=True))


def _histogram(name: str, text: str, durations: Durations) -> Metric:
    buckets = _buckets(durations.edges.tolist(), durations.counts)
    return HistogramMetricFamily(
        f"fusiond_{name}", text, buckets=buckets, sum_value=durations.total
    )


class Metrics(Collector):
    def __init__(self, monitor: Monitor, closed_here: Callable[[], int]) -> None:
        """`closed_here` counts the connections that the metrics port has hung up on."""
        self._monitor = monitor
        self._closed_here = closed_here

    def collect(self) -> Iterator[Metric]:
        self._monitor.catch_up()
        policies = self._monitor.policies
        tallies = self._monitor.tallies(self._monitor.routes)
        yield from _of_policies(policies, self._monitor.gauges, tallies)
        yield from self._sensors()
        yield from self._connections()
        m = self._monitor
        gauges = m.gauges
        yield _family("refusals_total", "Messages or rows refused.", m.refusals, "code")
        yield _histogram("commit_seconds", "From taking a message to its commit.", m.commits)
        build = {(_VERSION, m.routes.hash): 1}
        yield _family("build_info", "The release and the policy.", build, "version", "policy")
        plain = [
            ("late_observations_total", "Stored after their window closed.", m.late_rows),
            ("repeated_messages_total", "Sent again, and ignored.", m.repeats),
            ("refused_handshakes_total", "From unknown keys.", m.sockets.handshakes_refused),
            ("dropped_replies_total", "That a peer would not take.", m.sockets.replies_dropped),
            ("backlog_seconds", "How long the loop has been behind.", m.backlog_seconds),
            ("open_window_bytes", "Memory for their rows.", gauges.open_bytes),
            ("senders", "Senders remembered.", gauges.senders),
            ("waiting_reads", "Reads not yet answered.", m.waiting_reads),
            ("store_bytes", "The size of the store.", gauges.store_bytes),
            ("store_writable", "1 if commits succeed.", m.writable),
            ("ready", "1 if the loop runs and commits succeed.", m.obstacle is None),
            ("last_reload_successful", "0 if the last one failed.", not m.reload_failed),
            ("settings_awaiting_restart", "Changed, but not in force.", len(m.awaiting_restart)),
        ]
        if m.cluster:
            plain += [
                ("cluster_quorum", "1 if JetStream takes writes.", m.writable),
                ("cluster_nodes", "Live nodes.", gauges.nodes),
                ("cluster_partitions", "Partitions in all.", m.cluster.partitions),
                ("cluster_partitions_owned", "By this node.", len(gauges.partitions)),
            ]
        yield from (_family(*metric) for metric in plain)

    def _connections(self) -> Iterator[Metric]:
        connections = self._monitor.sockets.connections
        states = {"handshaking": connections.strangers, "keyed": connections.admitted}
        yield _family("connections", "Open on TCP endpoints.", states, "state")
        closed = {str(excess): count for excess, count in connections.closed.items()}
        closed["metrics_port_full"] = self._closed_here()
        yield _family("closed_connections_total", "Closed at a limit.", closed, "reason")

    def _sensors(self) -> Iterator[Metric]:
        sensors = self._monitor.sensors
        connected = {name: sensors.connected[name] for name in self._monitor.routes.experts}
        yield _family("sensors_connected", "Sending heartbeats.", connected, "expert")
        silent = sensors.silent_seconds
        yield _family("sensor_silent_seconds", "Since it was last heard.", silent, "key", "expert")


def _of_policies(
    policies: Mapping[str, PolicyFigures], gauges: Gauges, tallies: Mapping[str, Tally]
) -> Iterator[Metric]:
    """One family for each name, with every policy's samples in it."""
    families: dict[str, Metric] = {}
    labelled = list(policies) != [DEFAULT_ROUTE]
    for name, figures in policies.items():
        open_windows = gauges.open_windows_by_route.get(name, 0)
        windows = _family("open_windows", "Windows not yet decided.", open_windows)
        mistakes = _mistakes(figures, tallies.get(name))
        for family in chain(
            [windows], _decisions(figures), mistakes, _experts(figures), _search(figures)
        ):
            if labelled:
                for sample in family.samples:
                    sample.labels["policy"] = name
            first = families.setdefault(family.name, family)
            if first is not family:
                first.samples += family.samples
    yield from families.values()


def _decisions(figures: PolicyFigures) -> Iterator[Metric]:
    policy = figures.route.policy
    described = {(policy.task.name, policy.hash): 1}
    yield _family("policy_info", "Each policy in force.", described, "task", "hash")
    reasons = {(OUTCOMES[OUTCOME_OF[r]], r.name.lower()): figures.reasons[r] for r in Reason}
    yield _family("decisions_total", "Decisions.", reasons, "outcome", "reason")
    yield _histogram("time_to_decision_seconds", "From a window's start.", figures.decision_times)
    yield _histogram("time_to_accept_seconds", "From its first frame.", figures.accept_times)


def _mistakes(figures: PolicyFigures, tally: Tally | None) -> Iterator[Metric]:
    trained = figures.route.policy.trained
    if trained and trained.far:
        yield _family("promised_false_accept_ratio", "The model's ceiling.", trained.far)
    if tally is None:
        return
    counts = {pair: tally.counts[pair] for pair in product(OUTCOMES, KINDS)}
    yield _family("labelled_decisions", "Of the model in force.", counts, "outcome", "label")
    least = tally.least_false_accept_rate
    yield _family("least_false_accept_ratio", "By the labels, at 99.9% confidence.", least)


def _experts(figures: PolicyFigures) -> Iterator[Metric]:
    experts = figures.experts
    names = figures.route.policy.names
    for name, text, values in (
        ("observations_total", "Opinions stored.", experts.observed),
        ("gated_observations_total", "Those that a gate dropped.", experts.gated),
        ("expert_comparisons_total", "Windows with another matcher too.", experts.compared),
        ("expert_disagreements_total", "Those it saw the other way.", experts.disagreed),
    ):
        yield _family(name, text, dict(zip(names, values, strict=True)), "expert")
    readings = experts.drift.readings()
    evidence = {name: reading.evidence for name, reading in readings.items()}
    yield _family("expert_drift_evidence", "-log10 of its p-value.", evidence, "expert")
    shares = {name: reading.share for name, reading in readings.items()}
    yield _family("expert_drift_ratio", "Of scores, unlike in training.", shares, "expert")
    # With no sum: between two scrapes of a quiet door, that would give away one person's score.
    scores = HistogramMetricFamily("fusiond_expert_score", "As P(genuine).", labels=["expert"])
    edges = [step / SCORE_BUCKETS for step in range(1, SCORE_BUCKETS)]
    for name, counts, bucketed in zip(names, experts.buckets, experts.bucketed, strict=True):
        if bucketed:
            scores.add_metric([name], _buckets(edges, counts), None)
    yield scores


def _search(figures: PolicyFigures) -> Iterator[Metric]:
    policy = figures.route.policy
    if not policy.task.needs_lists:
        return
    galleries = figures.galleries
    matchers = policy.has_role["matcher"].nonzero()[0].tolist()
    for name, text, values in (
        ("candidate_lists_total", "Lists stored.", galleries.lists),
        ("empty_candidate_lists_total", "Those that named nobody.", galleries.empty_lists),
        ("gallery_size", "The most people lately compared with.", galleries.size),
    ):
        yield _family(name, text, {policy.names[e]: values[e] for e in matchers}, "expert")
    if policy.largest_gallery is not None:
        yield _family("gallery_limit", "The largest that the model covers.", policy.largest_gallery)
    if policy.search_model and policy.largest_gallery:
        trained = max(scale.gallery for scale in policy.search_model.scales.values())
        yield _family("gallery_trained", "Its mean size in training.", trained)
