"""Prints the results of `minutebook test`."""

from rich.text import Text

from minutebook.cli.common import options
from minutebook.cli.output import tables, terminal
from minutebook.trials.results import AgentResult, CaseResult, Try
from minutebook.trials.suite import Suite

_OUTCOMES = {"passed": ("PASS ", "green"), "failed": ("FAIL ", "red"), "error": ("ERROR", "red")}


def one_try(it: Try) -> None:
    if options.json:
        terminal.print_json(it)
        return
    session = f" · session {it.session_id[: terminal.SHORT_ID]}" if it.session_id else ""
    terminal.say(_line(it, f"try {it.number} · {it.seconds:,.1f} s{session}"))
    for said in it.remarks:
        terminal.say(f"      {terminal.cell(said).plain}")


def summary(suite: Suite) -> None:
    cases = [result for result, _ in suite.results.by_case()]
    if options.json:
        terminal.write(map(terminal.json_line, cases))
    else:
        terminal.say("")
        if repeated := [it for it in cases if it.tries > 1]:
            for it in repeated:
                terminal.say(_line(it, f"{it.passes} of {it.tries} tries passed"))
            terminal.say("")
    tables.print_rows(suite.results.by_agent(), _cells)
    if not options.json:
        terminal.say(f"\nTo list the tries: minutebook sessions list --label test={suite.id}")


def _line(it: Try | CaseResult, about: str) -> Text:
    case = terminal.cell(it.case).plain
    return Text.assemble(_OUTCOMES[it.outcome], f" {case}  ", (f"{it.agent} · {about}", "dim"))


def _cells(it: AgentResult) -> dict[str, object]:
    spend = f"{'at least ' * bool(it.tries_lacking_spend)}${it.spend_usd:,.4f}"
    return {
        "cases passed": f"{it.passed_cases}/{it.cases}",
        "tries passed": f"{it.passes}/{it.tries}",
        "spend": "unknown" if it.tries_lacking_spend and not it.spend_usd else spend,
        "time": f"{it.seconds:,.1f} s",
        "agent": it.agent,
    }
