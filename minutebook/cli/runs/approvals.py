from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from minutebook.cli.common import (
    InSession,
    JsonFlag,
    Owners,
    client,
    group,
    options,
    resolve_if_given,
    resolve_owner,
)
from minutebook.cli.output import terminal
from minutebook.cli.sessions.run_controls import print_receipt
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.domain.runs.choices import Mode, Verdict

app = group("List and answer agents' requests, across sessions.")
app.info.no_args_is_help = False

AskedId = Annotated[str, Argument(metavar="ID", help="The request's id, or a prefix of it.")]


@app.callback(invoke_without_command=True)
def inbox(
    context: typer.Context, session: InSession = None, owner: Owners = None, _json: JsonFlag = False
) -> None:
    """Without a subcommand, list every request that is waiting for an answer."""
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"session": session, "owner": owner}}
        return
    from rich.text import Text

    from minutebook.cli.runs import approval_prompts

    with client() as book:
        count = 0
        where = resolve_if_given(book, session)
        for asked in book.interactions(where, owner=resolve_owner(book, owner)):
            if options.json:
                terminal.print_json(asked)
            else:
                title = terminal.cell(asked.session_title or "(untitled)", "bold")
                if owner:
                    whose = terminal.person(asked.owner, asked.owner_name)
                    title = Text.assemble(title, "  ", terminal.cell(whose, "dim"))
                terminal.say(
                    Text.assemble("\n" * bool(count), title, "\n", approval_prompts.shown(asked))
                )
            count += 1
    if not count and not options.json:
        terminal.complain("No request is waiting for an answer.")


@app.command()
def allow(
    asked: AskedId,
    always: Annotated[
        bool, Option("--always", help="Also allow identical calls later in this session.")
    ] = False,
    mode: Annotated[
        Literal["default", "accept_edits"], Option(help="For a plan: the mode to continue in.")
    ] = "default",
    session: InSession = None,
    owner: Owners = None,
) -> None:
    """Allow a tool call, or approve a plan."""
    _give(asked, session, owner, "allow_always" if always else "allow_once", mode=mode)


@app.command()
def deny(asked: AskedId, session: InSession = None, owner: Owners = None) -> None:
    """Refuse a tool call or a plan, or decline a question."""
    _give(asked, session, owner, "deny")


@app.command()
def answer(
    asked: AskedId,
    text: Annotated[str, Argument(help="The answer, a choice, or a choice's number.")],
    session: InSession = None,
    owner: Owners = None,
) -> None:
    """Answer a question."""
    _give(asked, session, owner, "allow_once", text=text)


def _give(
    typed: str,
    session: str | None,
    owner: str | None,
    verdict: "Verdict",
    *,
    text: str | None = None,
    mode: "Mode" = "default",
) -> None:
    from minutebook.cli.runs import approval_prompts

    with client() as book:
        waiting = book.interactions(
            resolve_if_given(book, session), owner=resolve_owner(book, owner)
        )
        found = [it for it in waiting if typed.strip() and it.id.startswith(typed.strip())]
        found = [it for it in found if it.id == typed] or found
        if len(found) > 1:
            said = f"{len(found)} interactions match; give more of the id, or --session."
            raise errors.AmbiguousId(said, count=len(found))
        if not found:
            raise errors.InteractionNotOpen
        if text is not None and found[0].kind != "question":
            raise errors.InvalidArgument("This is an approval, not a question; allow or deny it.")
        given = approval_prompts.choice(found[0], text) if text else ""
        print_receipt(book.answer(found[0], verdict, answer=given, mode=mode))
