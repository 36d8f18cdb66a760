"""Tells which lines of a Claude Code transcript are one response, and what that response used.

A response is written as several lines, each with the same ids and a copy of the usage. A proxy may
leave out the request id, and may give every response the same message id.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from minutebook.domain.counting.identities import is_unique
from minutebook.domain.spend.rates import FAST
from minutebook.formats import base as f
from minutebook.formats.lines import Json

_PROMPT_COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens")
_OWN_ITERATIONS = ("message", "fallback_message")


def response_id(request_id: object) -> str:
    """The `response_id` for the answer to a request, or "" if the request has no id of its own.

    A transcript calls that id `requestId`, and Claude Code's telemetry calls it `request_id`. It is
    the only id of a response that both of them know. A plain word is a proxy's placeholder.
    """
    given = f.name(request_id)
    return f"claude-code:{given}" if re.search(r"^req_|\d", given) else ""


def model_of(message: Json) -> str:
    """`<synthetic>` marks a message that Claude Code made up itself."""
    return "" if message.get("model") == "<synthetic>" else f.name(message.get("model"))


@dataclass(slots=True, eq=False)
class Response:
    id: str
    former_id: str
    """Its message id, if that can be trusted. A side question repeats it under a new request id."""
    is_unique: bool
    """Whether the ids on its lines can be trusted to belong to no other response."""
    prompt_tokens: int
    reported: dict[str, Json] = field(default_factory=dict)
    """The usage that has been reported so far, by the id of each request within the response."""

    def reports(self, message: Json, message_id: str) -> Iterator[Json]:
        """Yields a usage entry for each request whose counts this line raises."""
        if message.get("model") == "<synthetic>":
            return
        for suffix, model, counts in _requests(message):
            before = self.reported.get(suffix, {})
            usage = before | {name: max(n, before.get(name, 0)) for name, n in counts.items()}
            if usage != before:
                self.reported[suffix] = usage
                yield {
                    "type": "usage",
                    "usage": usage,
                    "response_id": self.id + suffix,
                    "former_id": self.former_id and self.former_id + suffix,
                    "message_id": message_id,
                    "model": model,
                }


class Responses:
    """The responses in one file."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], Response] = {}
        self._ids_used: set[str] = set()

    def of(self, line: Json, uuid: str, turn: Response | None, *, adjacent: bool) -> Response:
        """Returns the response that an assistant's line belongs to.

        `turn` is the response that the line follows. Unless the line is `adjacent` to it, results
        of that response's tool calls lie in between.
        """
        message = f.fields(line.get("message"))
        message_id = f.name(message.get("id"))
        request = "" if line.get("requestId") == message_id else response_id(line.get("requestId"))
        counts = _tokens(message.get("usage"))
        size = sum(counts.get(name, 0) for name in _PROMPT_COUNTS)
        known = self._latest.get((message_id, request)) if message_id or request else None
        if known:
            # Some proxies count the prompt only on a response's last line.
            same_prompt = size == known.prompt_tokens or not (size and known.prompt_tokens)
            if known is turn:
                # A tool can finish before the response has made its last call.
                goes_on = adjacent or (same_prompt and (known.is_unique or _only_calls(message)))
            else:
                goes_on = same_prompt and known.is_unique
            if goes_on:
                known.prompt_tokens = size or known.prompt_tokens
                return known
        # A copy of a line keeps its uuid, or names the original in `forkedFrom`.
        origin = f.name(f.fields(line.get("forkedFrom")).get("messageUuid")) or uuid
        response = self._latest[message_id, request] = self._new(message_id, request, size, origin)
        return response

    def _new(self, message_id: str, request: str, size: int, origin: str) -> Response:
        is_new = message_id not in self._ids_used
        is_random = is_new and is_unique(message_id)
        ids = [request] if request and request not in self._ids_used else []
        if is_random:
            # The prompt's size tells responses apart if a proxy's one id happens to look random.
            ids.append(f"claude-code:{message_id}:{size}")
        self._ids_used.update((message_id, request))
        return Response(
            id=ids[0] if ids else f"claude-code:{message_id}:{origin}",
            former_id=message_id if is_random or (is_new and message_id.startswith("msg_")) else "",
            is_unique=bool(ids),
            prompt_tokens=size,
        )


def _only_calls(message: Json) -> bool:
    blocks = f.objects(message.get("content"))
    return bool(blocks) and all(block.get("type") == "tool_use" for block in blocks)


def _requests(message: Json) -> Iterator[tuple[str, str, Json]]:
    """Yields an id suffix, the model and the counts for each request that a response took.

    The top-level figures cover only the model that answered. An advisor's calls, a compaction and
    the attempt of a model that handed over to a fallback are listed only under `iterations`.
    """
    reported, model = f.fields(message.get("usage")), model_of(message)
    model += FAST * bool(model and reported.get("speed") == "fast")
    iterations = f.objects(reported.get("iterations"))
    fell_back = any(it.get("type") == "fallback_message" for it in iterations)
    own: Json = {}
    others = []
    for index, iteration in enumerate(iterations):
        kind, counts = iteration.get("type", "message"), _tokens(iteration)
        is_declined = fell_back and kind == "message"
        if kind in _OWN_ITERATIONS and not is_declined:
            own |= {name: own.get(name, 0) + amount for name, amount in counts.items()}
        elif counts.get("output_tokens") or not is_declined:  # A refusal with no output is free.
            fallback = "" if kind == "advisor_message" or is_declined else model
            others.append((f":{index}", f.name(iteration.get("model")) or fallback, counts))
    top = _tokens(reported)
    yield "", model, top | {name: max(amount, top.get(name, 0)) for name, amount in own.items()}
    yield from others


def _tokens(usage: object) -> Json:
    reported = f.fields(usage)
    counts = f.usage(
        reported,
        input_tokens="input_tokens",
        output_tokens="output_tokens",
        cache_read_tokens="cache_read_input_tokens",
        cache_write_tokens="cache_creation_input_tokens",
    )
    details = f.fields(reported.get("output_tokens_details"))
    counts |= f.usage(details, reasoning_tokens="thinking_tokens")
    lifetimes = f.fields(reported.get("cache_creation"))
    counts |= f.usage(lifetimes, cache_write_1h_tokens="ephemeral_1h_input_tokens")
    if written := sum(f.count(amount) or 0 for amount in lifetimes.values()):
        counts["cache_write_tokens"] = counts.get("cache_write_tokens") or written
    if "cache_write_1h_tokens" in counts:
        most = counts.get("cache_write_tokens", 0)
        counts["cache_write_1h_tokens"] = min(counts["cache_write_1h_tokens"], most)
    return counts
