"""For each prefix that is being read, where its decisions lie among all the others.

A reader is away between its reads, for seconds if it is working a door. On its return it skips all
that is off its prefix's trail, so bulk decisions under other prefixes cost it nothing.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from fusiond.limits import MAX_IDLE_TRAILS, MAX_TRAIL_SPANS, TRAIL_SECONDS
from fusiond.server.reading.decision_cache import Page, Span


@dataclass(slots=True)
class _Trail:
    spans: list[Span]  # in order; no decision for the prefix lies outside them
    kept_until: float = 0.0

    def add(self, span: Span) -> None:
        spans = self.spans
        if spans[-1].last == span.after:
            spans[-1] = Span(spans[-1].after, span.last)
        else:
            spans.append(span)
        if len(spans) > MAX_TRAIL_SPANS:
            spans[:2] = [Span(spans[0].after, spans[1].last)]


class Trails:
    def __init__(self) -> None:
        self._by_length: dict[int, dict[str, _Trail]] = {}

    def follow(self, prefix: str, last_position: int, now: float | None) -> None:
        """Given `now`, the trail is kept for the reader's return."""
        trails = self._by_length.setdefault(len(prefix), {})
        trail = trails.setdefault(prefix, _Trail([Span(-1, last_position)]))
        if now is not None:
            trail.kept_until = now + TRAIL_SECONDS

    def add(self, page: Page, span: Span) -> list[str]:
        """Returns the prefixes that have a decision on the page."""
        found = []
        for length, trails in self._by_length.items():
            starts = {attempt[:length] for attempt in page.as_doors} if length else {""}
            for prefix in starts & trails.keys():
                trails[prefix].add(span)
                found.append(prefix)
        return found

    def spans(self, prefixes: Iterable[str]) -> list[Span]:
        return sorted(span for p in prefixes for span in self._by_length[len(p)][p].spans)

    def blur(self, last_position: int) -> None:
        """The store may hold decisions that were never added here."""
        for trails in self._by_length.values():
            for trail in trails.values():
                trail.spans = [Span(-1, last_position)]

    def trim(self, in_use: Container[str], now: float) -> None:
        room = MAX_IDLE_TRAILS
        for length, trails in list(self._by_length.items()):
            for prefix in [prefix for prefix in trails if prefix not in in_use]:
                if room and now < trails[prefix].kept_until:
                    room -= 1
                else:
                    del trails[prefix]
            if not trails:
                del self._by_length[length]
