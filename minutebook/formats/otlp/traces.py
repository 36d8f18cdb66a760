"""The steps of one conversation within one trace, for emitters that follow a convention."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import accumulate, pairwise
from math import inf

from minutebook.domain import limits
from minutebook.domain.counting.identities import is_unique
from minutebook.formats.otlp import genai
from minutebook.formats.otlp import steps as s
from minutebook.formats.otlp.messages import calls_in, essence
from minutebook.formats.otlp.observations import Observation
from minutebook.formats.otlp.steps import Ending, Joined, Request, Step, Tool


class Trace:
    """The observations of one trace that have arrived."""

    def __init__(self, observations: Sequence[Observation]) -> None:
        self.observations = observations
        self._spans = {it.span: it for it in observations if it.is_span}
        self._naming = [it for it in observations if it.conversation]
        self._names = {it.conversation for it in self._naming}
        work = [it for it in observations if it.kind != "context"] or observations
        self.start = min(it.start for it in work)
        last_start = max(it.start for it in work)
        # A service that a tool calls has a local root too, but it ends before the agent does.
        roots = [
            it
            for it in self._spans.values()
            if it.is_local_root
            and (not it.parent or it.start <= self.start <= last_start <= it.end)
        ]
        self.root = min(roots, key=lambda it: bool(it.parent), default=None)
        """The span that shows that the trace is over, since a parent ends after its children."""

    def ancestors(self, seen: Observation) -> Iterator[Observation]:
        above = self._spans.get(seen.parent if seen.is_span else seen.span)
        for _ in range(limits.NESTING.value):  # Parents can form a cycle.
            if above is None:
                return
            yield above
            above = self._spans.get(above.parent)

    def conversation_of(self, seen: Observation) -> str:
        named = (it.conversation for it in (seen, *self.ancestors(seen)))
        return next(filter(None, named), "")

    def nearest_conversation(self, seen: Observation) -> str:
        """For an observation whose ancestors name none: the plain spans between were dropped."""
        if len(self._names) < 2:
            return min(self._names, default="")
        around = [it for it in self._naming if it.start <= seen.start <= it.end]
        return min(around, key=lambda it: it.end - it.start).conversation if around else ""


def steps_of(trace: Trace, observations: Sequence[Observation], now: int) -> list[Step]:
    requests = _requests(trace, [it for it in observations if it.kind == "request"])
    own = sorted((it for it in requests if not it.seen.is_aside), key=lambda it: it.time)
    agents = [
        seen
        for seen in observations
        if seen.kind == "agent" and all(it.kind != "agent" for it in trace.ancestors(seen))
    ]
    agents.sort(key=lambda it: (it.start, -it.end))
    agent = max(agents, key=lambda it: it.end, default=None)
    within = _requests_of(agents, own)
    steps: list[Step] = [*requests]
    for each in agents:
        steps += _from_agent(each, within[each] if len(agents) > 1 else own)
    for seen in (it for it in observations if it.kind == "tool"):
        # Some frameworks run a tool before the span of the request that asked for it has ended.
        alone = bool(trace.root) or s.has_waited([seen], "quiet", now)
        steps.append(Tool(time=seen.end, sources=[seen], seen=seen, may_stand_alone=alone))
    in_tools = _within_tools(own, within)
    failures = [*(_failed_agents(within, own, in_tools) if agents else _failed(own, in_tools))]
    earlier = sorted([*failures, *_paused(own, observations)], key=lambda it: it.time)
    endings = earlier
    # While a tool is running, an answer or an agent's end is that of an agent within the tool.
    last_turn = within[agent][:1] if agent else own[-1:]
    if trace.root or not any(it.seen in in_tools for it in last_turn):
        endings = [*earlier, *_ending(trace, agent, own[-1] if own else None)]
    failed = 0
    for number, ending in enumerate(endings):
        ending.failures_before, ending.is_last = failed, number == len(earlier)
        failed += ending.error is not None
    steps += endings
    for step in steps:
        step.turn, step.turn_start = observations[0].trace, trace.start
    return steps


def _requests(trace: Trace, observations: Sequence[Observation]) -> list[Request]:
    """Joins a span with its logs, and with the spans that other layers put around it."""
    by_span = _by_span(observations)
    inner: dict[str, list[str]] = defaultdict(list)
    outermost = []
    for name, joined in by_span.items():
        first = joined.pieces[0]
        above = trace.ancestors(first) if first.is_span else ()
        # A request that a tool makes is another request, even within the span of the first.
        outer = next((it for it in above if it.kind in ("request", "tool", "agent")), None)
        if outer and outer.kind == "request" and outer.span in by_span and outer is not first:
            inner[outer.span].append(name)
        else:
            outermost.append(name)
    # A request in a cycle of parents is reached from no outermost one.
    found, waiting = [], [[name] for name in (*by_span, *outermost)]
    reached: set[str] = set()
    while waiting:
        if (names := waiting.pop())[0] in reached:
            continue
        reached.add(names[0])
        below = sorted(inner.pop(names[0], ()), key=lambda name: by_span[name].pieces[0].end)
        below = [name for name in below if name not in reached]
        if below:
            # The earlier ones are failed attempts, or requests whose usage the outer span sums.
            waiting += [[name] for name in below[:-1]] + [[below[-1], *names]]
        else:
            found.append(_request(names, [by_span[name] for name in names]))
    return found


def _by_span(observations: Sequence[Observation]) -> dict[str, Joined]:
    found: dict[str, Joined] = {}
    for seen in sorted(observations, key=lambda it: (not it.is_span, it.end)):
        name = seen.span
        # A log that has no span of its own carries that of the caller, as its neighbours do.
        if seen.piece == genai.DETAILS and (
            not name or (name in found and found[name].has(genai.DETAILS))
        ):
            name = f"{name}@{seen.end}"
        if not (seen.is_span and name in found):
            found.setdefault(name, Joined()).pieces.append(seen)
    return found


def _request(names: list[str], layers: list[Joined]) -> Request:
    """`layers` are the descriptions of one request, the innermost first."""
    wholes = [_whole(layer) for layer in layers]
    seen = Joined(wholes).whole()
    if counted := next((it.usage for it in wholes if it.usage), None):
        # An outer span adds details, such as cached tokens, only if it counts the same request.
        same = [it.usage for it in wholes if _totals(it) == _totals(seen)]
        seen.usage = {name: amount for usage in same for name, amount in usage.items()} | counted
    seen.error = wholes[-1].error
    has_span = any(layer.has("span") for layer in layers)
    is_whole = seen.is_aside or (seen.history and (seen.output or seen.error is not None))
    patience: s.Patience = "none" if has_span and is_whole else "batch"
    return Request(
        time=seen.end,
        sources=[piece for layer in layers for piece in layer.pieces],
        patience=patience if has_span or seen.output or seen.usage else "long",
        seen=seen,
        names=[f"{seen.trace}/{name}" for name in names],
        shared_id=seen.response_id if is_unique(seen.response_id) else "",
    )


def _whole(layer: Joined) -> Observation:
    seen = layer.whole()
    seen.end = max(it.end for it in layer.pieces)
    inputs = [it for it in layer.pieces if it.piece == genai.INPUT]
    if inputs and not any(it.history for it in layer.pieces if it.piece != genai.INPUT):
        seen.history = [message for it in inputs for message in it.history]
        seen.system = [message for it in inputs for message in it.system] or seen.system
    if choices := [it for it in layer.pieces if it.piece == genai.CHOICE and it.output]:
        seen.output = [message for it in choices for message in it.output]
    return seen


def _totals(seen: Observation) -> tuple[int | None, int | None]:
    return seen.usage.get("input_tokens"), seen.usage.get("output_tokens")


def _from_agent(agent: Observation, requests: list[Request]) -> Iterator[Step]:
    """An agent's span repeats what its requests say, so it is used only where they are silent."""
    if requests and (last := requests[-1]).seen.error is not None and not last.seen.history:
        if agent.history:
            last.seen.system, last.seen.history, last.patience = agent.system, agent.history, "none"
    elif not any(it.seen.history or it.seen.output for it in requests):
        seen = copy(agent)
        seen.history, seen.output = agent.history + agent.output[:-1], agent.output[-1:]
        if not seen.output and seen.history and seen.history[-1]["role"] == "assistant":
            seen.history, seen.output = seen.history[:-1], seen.history[-1:]
        seen.usage = {} if requests else agent.usage
        yield Request(
            time=agent.end,
            sources=[agent],
            patience="batch",
            seen=seen,
            names=[f"{agent.trace}/{agent.span}"],
            is_summary=True,
        )


def _requests_of(
    agents: list[Observation], requests: list[Request]
) -> dict[Observation, list[Request]]:
    """Goes by time, since the plain spans between an agent and its requests were dropped."""
    by_start = sorted(requests, key=lambda it: it.seen.start)
    starts = [it.seen.start for it in by_start]
    return {
        it: by_start[bisect_left(starts, it.start) : bisect_left(starts, it.end)] for it in agents
    }


def _within_tools(
    requests: list[Request], within: dict[Observation, list[Request]]
) -> set[Observation]:
    """The requests made after a call of a tool, and before its result or its agent's end."""
    agent_ends = {it.seen: agent.end for agent, own in within.items() for it in own}
    found, awaited_until = set(), 0.0
    for seen in (it.seen for it in requests):
        if seen.start < awaited_until and all(it["role"] != "tool" for it in seen.history):
            found.add(seen)
        else:
            awaited_until = agent_ends.get(seen, inf) if any(map(calls_in, seen.output)) else 0
    return found


def _failed_agents(
    within: dict[Observation, list[Request]], requests: list[Request], in_tools: set[Observation]
) -> Iterator[Ending]:
    """The failures of agents that were over before the trace's last turn began."""
    last_start = max([*(it.start for it in within), *(it.seen.start for it in requests)])
    busy_until = 0
    for agent, own in within.items():
        is_outermost = agent.start >= busy_until and not (own and own[0].seen in in_tools)
        if agent.error is not None and is_outermost and agent.end < last_start:
            yield Ending(time=agent.end, sources=[agent], error=agent.error)
        busy_until = max(busy_until, agent.end)


def _failed(requests: list[Request], in_tools: set[Observation]) -> Iterator[Ending]:
    """For a trace with no agent's span: the failed requests that a new prompt followed."""
    for request, following in pairwise(requests):
        seen, later = request.seen, following.seen
        if seen.error is None or seen in in_tools or later.start < seen.end:
            continue
        prompts = {essence(it) for it in later.history[-1:] if it["role"] == "user"}
        if seen.history and prompts - {essence(seen.history[-1])}:
            yield Ending(time=request.time, sources=request.sources, error=seen.error)


def _paused(requests: list[Request], observations: Sequence[Observation]) -> Iterator[Ending]:
    """Without messages, no prompt divides a long trace. An answer followed by a pause does."""
    if any(it.seen.history or it.seen.output for it in requests):
        return
    busy = [it for it in observations if it.kind in ("agent", "tool")]
    busy.sort(key=lambda it: it.start)
    starts, busy_until = [it.start for it in busy], [0, *accumulate((it.end for it in busy), max)]
    for request, following in pairwise(requests):
        seen, resumed = request.seen, following.seen.start
        is_pause = resumed - request.time >= limits.OTLP_BATCH_SECONDS.value * s.SECOND
        until = busy_until[bisect_left(starts, request.time)]
        is_answer = s.is_final(seen) or until >= request.time
        if is_pause and is_answer and seen.error is None and until < resumed:
            yield Ending(time=request.time, sources=request.sources, stop_reason=seen.stop_reason)


def _ending(trace: Trace, agent: Observation | None, last: Request | None) -> Iterator[Ending]:
    patience: s.Patience = "none" if trace.root else "quiet"
    stop_reason = last.seen.stop_reason if last else ""
    error = last.seen.error if last else None
    if agent and not (last and last.seen.start > agent.end):
        error = agent.error if agent.error is None else agent.error or error or ""
        sources = [agent]
    elif last and trace.root and trace.root.error is not None:
        error, sources = error or trace.root.error, [trace.root]
    elif last and s.is_final(last.seen):
        sources = list(last.sources)
        if error is not None and not trace.root:  # The request may yet be retried.
            patience = "long"
    else:
        return
    time = max(it.end for it in sources)
    yield Ending(
        time=time, sources=sources, patience=patience, error=error, stop_reason=stop_reason
    )
