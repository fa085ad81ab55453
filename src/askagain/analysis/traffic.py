"""The load that an arm put on the server, and how fast the server answered.

An arm is one condition under which the prompts were sent. Filler requests are not measured, and
only keep up the load. Lag is the time that a request waited for the client's event loop.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from askagain.analysis.arm_results import ArmResults
from askagain.schema.baseline import Spent
from askagain.schema.rates import Load
from askagain.schema.response import Exchange
from askagain.schema.run import Run
from askagain.stats import Floats, Ints

Span = tuple[float, float]

_TIMELINE_POINTS = 240
_RESOLUTION = 0.004
# Requests count as queued only if about half of those in flight, or fewer, are being served.
_QUEUED_SHARE = 0.55
# If more of the requests' time than this is spent in the client, the server's load is unknown.
_SATURATED = 0.5


def load_of(results: ArmResults) -> Load:
    """Measure the arm's concurrency, latency and throughput, and whether the server queued it."""
    everything = [*results.responses, *results.resent, *results.filler]
    used = [
        (exchange.prompt_tokens or 0) + exchange.completion_tokens
        for exchange in everything
        if exchange.completion_tokens is not None
    ]
    load = Load(
        filler_requests=len(results.filler),
        filler_failed=sum(exchange.error is not None for exchange in results.filler),
        total_tokens=sum(used) if used else None,
    )
    times = _Times(results)
    if not times.duration:
        return load
    sent = times.concurrency_shares(times.start, times.end)
    at_server = _mean(times.concurrency_shares(*times.at_server()))
    load.client_lag_share = 1 - at_server / _mean(sent) if _mean(sent) else 0.0
    is_known = load.client_lag_share <= _SATURATED or results.arm.k == 1
    load.in_flight_mean = at_server if is_known else None
    load.paused_seconds = times.paused
    if (answered := times.measured & times.succeeded).any():
        latency = (times.end - times.start)[answered]
        load.latency_median, load.latency_p95 = map(float, np.quantile(latency, [0.5, 0.95]))
    if times.tokens[answered].any():
        in_window = times.window_time(times.end) - times.window_time(times.start)
        share = in_window / np.maximum(times.end - times.start, 1e-9)
        load.tokens_per_second = float(times.tokens[answered] @ share[answered]) / times.duration
        load.server_tokens_per_second = float(times.tokens @ share) / times.duration
    streamed = ~np.isnan(times.first)
    slots, in_flight = results.run.server.slots, _mean(sent)
    load.queued = is_known and slots is not None and slots <= _QUEUED_SHARE * in_flight
    if (streamed & answered).any():
        load.first_token_median = float(np.median((times.first - times.start)[streamed & answered]))
    # The background load of a batch streams even where the measured request does not.
    if (streamed & (times.succeeded if results.arm.setup else answered)).any() and is_known:
        firsts = times.first_tokens()
        known = ~np.isnan(firsts)
        generating = times.concurrency_shares(firsts[known], times.end[known])
        load.generating_mean = _mean(generating)
        # The client reads one response at a time, so the briefest never seem to overlap.
        span = float(np.median((times.end - times.first)[streamed]))
        if not results.arm.one_token and span > _RESOLUTION + float(np.median(times.lag)):
            load.queued = load.queued or _is_queued(generating, in_flight)
    return load


def in_flight_timeline(results: ArmResults) -> list[tuple[float, float]]:
    """Return the mean number of requests in flight over equal slices of the arm's time."""
    times = _Times(results)
    if load_of(results).in_flight_mean is None:
        return []
    moments, counts = _open_counts(*map(times.window_time, times.at_server()))
    area = np.concatenate([[0], np.cumsum(counts[:-1] * np.diff(moments))])
    edges = np.linspace(0, times.duration, _TIMELINE_POINTS + 1)
    means = np.diff(np.interp(edges, moments, area)) / np.diff(edges)
    return list(zip(edges[1:].tolist(), means.tolist(), strict=True))


class _Times:
    """An arm's timed requests, and the windows in which measured requests were in flight.

    Each turn of the arm has a window, without any pause. The time between windows does not count.
    """

    def __init__(self, results: ArmResults) -> None:
        measured, filler = _timed(results.responses), _timed([*results.resent, *results.filler])
        table = np.array([*measured, *filler], float).reshape(-1, 8)
        self.start, self.first, self.end, self.lag, self.tokens, succeeded, part, turn = table.T
        self.succeeded = succeeded > 0
        self.measured = np.arange(len(table)) < len(measured)
        turns = part * (turn.max(initial=0) + 1) + turn
        turn_masks = [
            self.measured & (turns == number) for number in np.unique(turns[self.measured])
        ]
        spans = [(self.start[mask].min(), self.end[mask].max()) for mask in turn_masks]
        exchanges = [*results.responses, *results.resent, *results.filler]
        pauses = _merged(
            (exchange.end, exchange.end + exchange.pause)
            for exchange in exchanges
            if exchange.pause and exchange.end is not None
        )
        self._windows = [window for span in spans for window in _without_pauses(span, pauses)]
        self.duration = float(sum(max(end - start, 0) for start, end in self._windows))
        self.paused = float(sum(end - start for start, end in pauses))

    def at_server(self) -> tuple[Floats, Floats]:
        """Return the start and end of each request, without the time it may have lost to lag."""
        start = np.minimum(self.start + self.lag / 2, self.end)
        return start, np.maximum(self.end - self.lag / 2, start)

    def first_tokens(self) -> Floats:
        """Return the time of each request's first token, estimated if it was not streamed.

        Such a response is assumed to have generated as fast as the streamed ones, up to its end.
        """
        streamed = ~np.isnan(self.first)
        timed = streamed & (self.tokens > 1)
        if not timed.any():
            return np.asarray(self.first, float)
        pace = np.median((self.end - self.first)[timed] / (self.tokens[timed] - 1))
        guessed = np.maximum(self.end - pace * np.maximum(self.tokens - 1, 0), self.start)
        return np.asarray(np.where(streamed | ~self.succeeded, self.first, guessed), float)

    def window_time(self, moments: Floats) -> Floats:
        """Return how much time had passed inside the windows at each moment."""
        passed = np.zeros(len(moments))
        for start, end in self._windows:
            passed += np.clip(moments, start, end) - start
        return passed

    def concurrency_shares(self, starts: Floats, ends: Floats) -> Floats:
        """Return the share of the time in which 0, 1, 2 and more of the intervals were open."""
        moments, counts = _open_counts(
            self.window_time(starts), self.window_time(np.maximum(ends, starts))
        )
        shares = np.bincount(counts[:-1], np.diff(moments), minlength=1) / self.duration
        shares[0] += 1 - shares.sum()
        return np.asarray(shares, float)


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Merge the spans that overlap."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            earlier_start, earlier_end = merged.pop()
            start, end = earlier_start, max(earlier_end, end)
        merged.append((start, end))
    return merged


def _without_pauses(span: Span, pauses: list[Span]) -> Iterator[Span]:
    start, end = span
    for pause_start, pause_end in pauses:
        if pause_end > start and pause_start < end:
            yield start, max(pause_start, start)
            start = min(pause_end, end)
    yield start, end


def _timed(exchanges: Sequence[Exchange]) -> list[tuple[float | None, ...]]:
    """Return a row of the `_Times` table for each request that has a start and an end."""
    return [
        (
            exchange.start,
            exchange.first_token,
            exchange.end,
            exchange.lag,
            exchange.completion_tokens or 0,
            exchange.error is None,
            exchange.part,
            exchange.turn,
        )
        for exchange in exchanges
        if exchange.start is not None and exchange.end is not None
    ]


def _open_counts(starts: Floats, ends: Floats) -> tuple[Floats, Ints]:
    """Return the moments at which the number of open intervals changes, and each new number."""
    moments = np.concatenate([starts, ends])
    order = np.argsort(moments, kind="stable")
    return moments[order], np.cumsum(np.where(order < len(starts), 1, -1))


def _mean(shares: Floats) -> float:
    """Return the mean count, given the share of the time spent at each count from 0 up."""
    return float(shares @ np.arange(len(shares)))


def _is_queued(generating: Floats, in_flight: float) -> bool:
    """Tell whether few requests were generating because of a queue, not a slow first token.

    Without a queue each request generates regardless of the others, so their number spreads like a
    binomial. A queue holds it at the number of slots, or with one slot allows no overlap.
    """
    mean, counts = _mean(generating), np.arange(len(generating))
    if in_flight < 1.5 or not 0.1 <= mean <= _QUEUED_SHARE * in_flight:
        return False
    variance = float(generating @ (counts - mean) ** 2)
    overlap = float(generating @ (counts * (counts - 1)))
    free_variance, free_overlap = mean * (1 - mean / in_flight), mean**2 * (1 - 1 / in_flight)
    return variance < 0.5 * free_variance or overlap < 0.3 * free_overlap


def spent_in(*runs: Run) -> Spent:
    """Total the requests, tokens and seconds that the runs used."""
    measured = [response for run in runs for response in [*run.responses, *run.resent]]
    filler = [exchange for run in runs for exchange in run.filler]
    counts = [
        (exchange.prompt_tokens or 0) + (exchange.completion_tokens or 0)
        for exchange in [*measured, *filler]
    ]
    readings = [reading for run in runs for reading in run.readings]
    counts += [reading.tokens_spent for reading in readings]
    counts += [run.server.trial_tokens for run in runs]
    ends = [
        max(
            [
                0,
                *(exchange.end or 0 for exchange in [*run.responses, *run.filler]),
                *(reading.end or 0 for reading in run.readings),
            ]
        )
        for run in runs
    ]
    trials = sum(run.server.trial_requests for run in runs)
    return Spent(
        requests=len(measured),
        other_requests=trials + len(filler) + sum(reading.requests for reading in readings),
        tokens=sum(counts) or None,
        seconds=sum(ends) or None,
        dollars=sum(map(_dollars_in, runs)) if runs and all(run.price for run in runs) else None,
    )


def _dollars_in(run: Run) -> float:
    """Return what a run with a price cost: by each reply's own cost, or else by its tokens."""
    assert run.price
    charges = map(run.price.charged_for, [*run.responses, *run.resent, *run.filler])
    read_again = run.price.of(sum(reading.tokens_spent for reading in run.readings), 0)
    return run.server.trial_cost + sum(filter(None, charges)) + read_again
