"""Prometheus metrics. No label holds anything that a user wrote."""

from collections.abc import Iterator
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from minutebook.api.sessions import APPEND
from minutebook.domain.errors import MinutebookError
from minutebook.host.monitoring import progress
from minutebook.host.settings import Settings
from minutebook.host.startup.stack import Stack
from minutebook.store import heartbeats
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.budgets import budgets
from minutebook.store.proofs import anchors

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_EVENTS = tuple(2**power for power in range(13))
_SILENCES = {"1h": 3600, "1d": 86_400, "3d": 3 * 86_400}
_OF_A_MODEL = {
    "projection_lag_events": "Events that a read model has yet to apply",
    "projection_lag_seconds": "Age of the oldest event that a read model has yet to apply",
    "parked_streams": "Streams with an event that a read model could not handle",
}
_OF_AN_ANCHOR = {
    "anchor_refused": "Whether an anchor has refused a checkpoint, and accepted none since",
    "anchor_away": "Whether an anchor gave no usable answer to the last attempt",
    "anchor_lag_events": "Signed events after the last checkpoint that an anchor accepted",
}

Samples = dict[tuple[str, str, tuple[tuple[str, str], ...]], float]
"""Values by the metric's name, the sample's name and the labels."""


class Metrics(Collector):
    """The collector. Lag is read from the databases, so any process reports a stalled worker."""

    def __init__(self, stack: Stack, settings: Settings) -> None:
        self._stack = stack
        self._topic = settings.kafka_bootstrap and settings.kafka_topic
        self._counted = registry = CollectorRegistry()
        self._others: dict[object, Samples] = {}
        calls = Counter("minutebook_calls", "Calls answered", ["method", "code"], registry=registry)
        self._calls = cache(calls.labels)
        self._appends = Histogram(
            "minutebook_append_seconds",
            "From an append's arrival to its receipt",
            buckets=_SECONDS,
            registry=registry,
        )
        batches = Histogram(
            "minutebook_commit_batch_events",
            "Events that shared one commit",
            buckets=_EVENTS,
            registry=registry,
        )
        records = Counter(
            "minutebook_otlp_records",
            "Spans, logs and metrics received by OTLP",
            ["signal", "outcome"],
            registry=registry,
        )
        stack.api.on_otlp_records = lambda signal, outcome, n: records.labels(signal, outcome).inc(
            n
        )
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._registry.register(self)
        stack.api.on_answer = self._answered
        stack.committer.on_batch = batches.observe

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def samples(self) -> Samples:
        """What this process has counted, for the first process of the server to `include`."""
        return {
            (family.name, it.name, tuple(it.labels.items())): it.value
            for family in self._own()
            for it in family.samples
            if not it.name.endswith("_created")
        }

    def include(self, gateway: object, samples: Samples) -> None:
        self._others[gateway] = samples

    def retire(self, gateway: object) -> None:
        """Keeps the counts of a gateway that has ended, so that no total goes down."""
        ended = [self._others.get(None, {}), self._others.get(gateway, {})]
        counts = {key: it for key, it in _added(ended).items() if key[0] != "minutebook_watchers"}
        self._others = self._others | {None: counts, gateway: {}}

    def _own(self) -> Iterator[Metric]:
        yield from self._counted.collect()
        yield _gauge("watchers", "Open watches", self._stack.api.watchers)

    def collect(self) -> Iterator[Metric]:
        totals = _added([self.samples(), *self._others.values()])
        for family in self._own():
            family.samples = [it for it in family.samples if it.name.endswith("_created")]
            for (family_name, name, labels), value in totals.items():
                if family_name == family.name:
                    family.add_sample(name, dict(labels), value)
            yield family
        if relay := self._stack.relay:
            yield _gauge("relay_active", "Whether this is the relay that publishes", relay.active)
        if signer := self._stack.signer:
            yield _gauge("signer_failing", "Whether the last signing failed", bool(signer.failure))
        yield _gauge(
            "ledger_failing", "Whether ledger writes fail", bool(self._stack.ledger.failure)
        )
        try:
            stored = list(self._stored())
        except MinutebookError:
            stored = []
        yield _gauge("store_up", "Whether the databases answered this scrape", bool(stored))
        yield from stored

    def _stored(self) -> Iterator[Metric]:
        log = self._stack.store.log
        yield _gauge("log_position", "The last position", log.rows.last_position())
        yield from _of_collectors(heartbeats.silences(log))
        refusal = self._stack.api.backend.proofs.refusal()
        yield _gauge("signing_refused", "Whether the signer refuses the log", bool(refusal))
        first = int(refusal.details.get("first", 0)) if refusal else 0
        yield _gauge("signing_refused_position", "The first position that it refuses", first)
        yield from _of_budgets(log)
        yield from _of_anchors(log)
        count, age = log.otlp.waiting()
        yield _gauge("otlp_waiting_records", "OTLP records that are still to be assembled", count)
        yield _gauge("otlp_waiting_seconds", "Age of the oldest OTLP record that waits", age)
        if self._topic:
            _, events, seconds = progress.of_relay(log.database, self._topic).lag
            yield _gauge("relay_lag_events", "Events that are still to be published", events)
            yield _gauge("relay_lag_seconds", "Age of the oldest unpublished event", seconds)
        gauges = [
            GaugeMetricFamily(f"minutebook_{name}", text, labels=["projection"])
            for name, text in _OF_A_MODEL.items()
        ]
        for name, builder in self._stack.store.builders.items():
            model = progress.of_model(log.database, builder.tables)
            for gauge, value in zip(gauges, (*model.lag[1:], model.parked_count), strict=True):
                gauge.add_metric([name], value)
        yield from gauges

    def _answered(self, method: str, code: str, seconds: float) -> None:
        self._calls(method, code).inc()
        if method == APPEND.name and code == "ok":
            self._appends.observe(seconds)


def _of_collectors(silences: list[float]) -> Iterator[Metric]:
    yield _gauge("collectors", "Collectors that the fleet lists", len(silences))
    text = "Collectors that have sent no heartbeat for this long"
    silent = GaugeMetricFamily("minutebook_silent_collectors", text, labels=["longer_than"])
    for label, seconds in _SILENCES.items():
        silent.add_metric([label], sum(it > seconds for it in silences))
    yield silent


def _of_budgets(log: Log) -> Iterator[Metric]:
    """These are read from the log, so every process reports the same values."""
    labels = ["budget", "percent"]
    text = "Whether a budget has reached a threshold in this month"
    reached = GaugeMetricFamily("minutebook_budget_threshold_reached", text, labels=labels)
    text = "Times that a budget has reached a threshold, in any month"
    alerts = CounterMetricFamily("minutebook_budget_alerts", text, labels=labels)
    for budget in budgets(log, None):
        now, ever = (
            budget.reached_in(budget.month_at(log.now())),
            [it.percent for it in budget.reached],
        )
        for percent in sorted({*ever}.union(*(it.thresholds for it in budget.terms))):
            reached.add_metric([budget.id, str(percent)], percent in now)
            alerts.add_metric([budget.id, str(percent)], ever.count(percent))
    yield from (reached, alerts)


def _of_anchors(log: Log) -> Iterator[Metric]:
    gauges = [
        GaugeMetricFamily(f"minutebook_{name}", text, labels=["kind", "anchor"])
        for name, text in _OF_AN_ANCHOR.items()
    ]
    for it in anchors.report(log.database).anchors:
        values = it.state == "refused", it.state == "away", it.lag_events
        for gauge, value in zip(gauges, values, strict=True):
            gauge.add_metric([it.kind, it.name], value)
    yield from gauges


def _added(each: list[Samples]) -> Samples:
    totals: Samples = {}
    for samples in each:
        for key, value in samples.items():
            totals[key] = totals.get(key, 0) + value
    return totals


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"minutebook_{name}", text, value)
