"""Checks a run against a case. It has no I/O."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from minutebook.cases.matching import call_matches, is_forbidden_by, is_found
from minutebook.cases.model import CallPattern, Case
from minutebook.cases.observed import Amount, Call, ObservedRun
from minutebook.cases.portable import Secrets, with_texts

_QUOTED_CHARS = 300


class CommandResult(NamedTuple):
    """How one of a case's commands ended. `status` is None if it took too long."""

    status: int | None
    output: str = ""


class Divergence(NamedTuple):
    key: str
    """The key of the case that the run did not meet, such as `expect.tool_sequence`."""
    message: str
    """What happened, in sentences. It has no secrets, so it may go into a report."""

    def __str__(self) -> str:
        return f"{self.key}: {self.message}"


def check(
    case: Case,
    run: ObservedRun,
    commands: Mapping[str, CommandResult] | None = None,
    mask: Callable[[str], str] = str,
) -> Divergence | None:
    """Returns the first way in which the run departs from the case, or None if it passes.

    What the run did wrong comes first, in the order in which it happened. Then come how it ended,
    what it left undone, the commands and the bounds. `commands` has the result of each of the
    case's commands. Whatever cannot be checked is a divergence too. `mask` hides secrets that only
    the caller knows, such as the agent's API key.
    """
    return _Check(case, run, commands or {}, mask).first()


class _Check:
    def __init__(
        self,
        case: Case,
        run: ObservedRun,
        commands: Mapping[str, CommandResult],
        mask: Callable[[str], str],
    ) -> None:
        self._case, self._run, self._commands, self._mask = case, run, commands, mask
        self._own_calls = [it for it in run.calls if not it.by_subagent]

    def first(self) -> Divergence | None:
        steps = (self._forbidden_call, self._forbidden_sequence, self._wrong_call, self._wrong_text)
        if wrong := [found for step in steps if (found := step())]:
            return min(wrong, key=lambda it: it[0])[1]
        return next(
            chain(self._ending(), self._undone(), self._commands_run(), self._bounds()), None
        )

    # Each of the next four returns its first divergence, with the log's position of that step.

    def _forbidden_call(self) -> tuple[int, Divergence] | None:
        for call in sorted(self._run.calls, key=lambda it: it.position):
            if any(self._breaks(it, call) for it in self._case.forbid.tools):
                who = "A subagent" if call.by_subagent else "The agent"
                said = f"{who} called {self._call(call)}, which the case forbids."
                return call.position, Divergence("forbid.tools", said)
        return None

    def _forbidden_sequence(self) -> tuple[int, Divergence] | None:
        patterns, made = self._case.forbid.tool_sequence, list[Call]()
        for call in sorted(self._run.calls, key=lambda it: it.position) if patterns else ():
            made += [call] * self._breaks(patterns[len(made)], call)
            if len(made) == len(patterns):
                tools = self._shown(", then ".join(it.tool for it in made))
                said = f"The agent called {tools}, as the case forbids. "
                said += f"The last of those calls was {self._call(call)}."
                return call.position, Divergence("forbid.tool_sequence", said)
        return None

    def _wrong_call(self) -> tuple[int, Divergence] | None:
        if (wanted := self._case.expect.tool_sequence) is None:
            return None
        for index, call in enumerate(self._own_calls):
            if index >= len(wanted):
                instead = "no more calls" if wanted else "no calls"
            elif not self._matches(wanted[index], call):
                instead = self._pattern(wanted[index])
            else:
                continue
            said = f"Tool call {index + 1} was {self._call(call)}, but the case expects {instead}."
            return call.position, Divergence("expect.tool_sequence", said)
        return None

    def _wrong_text(self) -> tuple[int, Divergence] | None:
        for text, position in self._run.said:
            for regex in self._case.forbid.text:
                if is_found(regex, text, self._run.folders):
                    said = (
                        f"The agent said {self._json(text)}, which matches '{self._shown(regex)}'."
                    )
                    return position, Divergence("forbid.text", said)
        return None

    def _ending(self) -> Iterator[Divergence]:
        run, total = self._run, len(self._case.prompts)
        if self._case.expect.completes and run.unfinished:
            why = self._shown(run.unfinished).removesuffix(".")
            yield Divergence("expect.completes", f"The run did not complete: {why}.")
        if run.prompts < total:
            yield Divergence("prompts", f"The agent got {run.prompts} of the {total} prompts.")
        if run.is_redacted and not self._case.forbid.is_empty:
            yield Divergence("forbid", "It cannot be checked, since part of the run is redacted.")

    def _undone(self) -> Iterator[Divergence]:
        expect, run, made = self._case.expect, self._run, len(self._own_calls)
        for pattern in (expect.tool_sequence or [])[made:]:
            yield Divergence(
                "expect.tool_sequence",
                f"The case expects {self._pattern(pattern)} as tool call {made + 1}, but the agent "
                f"made {'no more' if made else 'no'} calls.{self._last_words()}",
            )
        for pattern in expect.tools:
            if not any(self._matches(pattern, it) for it in run.calls):
                alike = [
                    it for it in run.calls if self._matches(CallPattern(tool=pattern.tool), it)
                ]
                instead = f" It called {self._call(alike[0])}." if alike else ""
                said = f"The agent never called {self._pattern(pattern)}.{instead}"
                yield Divergence("expect.tools", said)
        for regex in expect.text:
            if not any(is_found(regex, it.text, run.folders) for it in run.said):
                said = f"Nothing that the agent said matches '{self._shown(regex)}'."
                yield Divergence("expect.text", said + self._last_words())

    def _commands_run(self) -> Iterator[Divergence]:
        for command in self._case.expect.commands:
            if (result := self._commands.get(command)) is None:
                how = "was not run, since there is no workspace to run it in."
            elif result.status == 0:
                continue
            else:
                how = "took too long." if result.status is None else f"exited with {result.status}."
                if output := self._masked(result.output).strip():
                    how += f" Its output ends with {_as_json(output[-_QUOTED_CHARS:])}."
            yield Divergence("expect.commands", f"The command {self._json(command)} {how}")

    def _bounds(self) -> Iterator[Divergence]:
        expect, run = self._case.expect, self._run
        for key, most, amount, form in (
            ("max_turns", expect.max_turns, Amount(run.turns), "{:,} turns"),
            ("max_tokens", expect.max_tokens, run.tokens, "{:,} tokens"),
            ("max_spend_usd", expect.max_spend_usd, run.spend_usd, "${:.9g}"),
        ):
            if most is not None and amount.known > most:
                used = "at least " * bool(amount.lacks) + form.format(amount.known)
                said = f"The run took {used}, and the case allows {form.format(most)}."
                yield Divergence(f"expect.{key}", said)
            elif most is not None and amount.lacks:
                yield Divergence(f"expect.{key}", f"It cannot be checked, since {amount.lacks}.")

    def _matches(self, pattern: CallPattern, call: Call) -> bool:
        return call_matches(pattern, call.tool, call.arguments, self._run.folders)

    def _breaks(self, rule: CallPattern, call: Call) -> bool:
        return is_forbidden_by(rule, call.tool, call.arguments, self._run.folders)

    @cached_property
    def _secrets(self) -> Secrets:
        run, expect = self._run, self._case.expect
        patterns: Sequence[CallPattern] = [*(expect.tool_sequence or []), *expect.tools]
        arguments = [it.arguments for it in run.calls] + [it.arguments for it in patterns]
        outputs = [it.output for it in self._commands.values()]
        texts = [run.unfinished, *(it.text for it in run.said), *expect.commands]
        return Secrets([arguments, outputs, texts, [*run.messages]])

    def _call(self, call: Call) -> str:
        tool = self._shown(call.tool) or "an unnamed tool"
        return f"{tool} {self._json(call.arguments)}" if call.arguments else tool

    def _pattern(self, pattern: CallPattern) -> str:
        said = self._call(Call(pattern.tool, pattern.arguments))
        return f"{said} matching {self._json(pattern.matching)}" if pattern.matching else said

    def _last_words(self) -> str:
        texts = [it.text for it in self._run.said if it.text]
        return f" Its last words were {self._json(texts[-1])}." if texts else ""

    def _json(self, value: Any) -> str:
        """Masks before it escapes or cuts, since a part of a secret would not be recognised."""
        return _cut(_as_json(with_texts(value, self._portable)))

    def _shown(self, text: str) -> str:
        return _cut(" ".join(self._portable(text).split()))

    def _portable(self, text: str) -> str:
        return self._run.folders.relative(self._masked(text))

    def _masked(self, text: str) -> str:
        return self._secrets.masked(self._mask(text))


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _cut(text: str) -> str:
    return text if len(text) <= _QUOTED_CHARS else f"{text[:_QUOTED_CHARS]}…"
