from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from minutebook.cli.abbreviations import AnyId, whole_id
from minutebook.cli.common import (
    AtPosition,
    AtTime,
    AtVersion,
    Owner,
    Owners,
    client,
    group,
    past,
    resolve,
    resolve_owner,
)
from minutebook.cli.memory import options as o
from minutebook.cli.output import tables, terminal
from minutebook.cli.privacy import erasure
from minutebook.cli.runs import run_options
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook import Client
    from minutebook.api.proposals import Proposal

app = group("Propose changes to memory, and decide on them.")

Names = list[str] | None


@app.command()
def stage(
    key: Annotated[Names, Option(metavar="K", help="A fact's key; may be repeated.")] = None,
    skill: Annotated[
        Names, Option(metavar="NAME", help="A skill's name, instead of --key.")
    ] = None,
    value: Annotated[
        Names, Option("--value", "--body", metavar="V", help="The text; '-' reads standard input.")
    ] = None,
    description: Annotated[
        Names,
        Option("--description", "--title", metavar="TEXT", help="When the fact or skill applies."),
    ] = None,
    evidence: Annotated[
        Names,
        Option(
            metavar="SESSION[@N]", help="Cite a session's last message or version N; repeatable."
        ),
    ] = None,
    remove: Annotated[
        Names, Option(metavar="K", help="Remove this fact in the same step; may be repeated.")
    ] = None,
    remove_skill: Annotated[
        Names, Option(metavar="NAME", help="Remove this skill in the same step; may be repeated.")
    ] = None,
    project: o.InProject = "",
    note: Annotated[str, Option(metavar="TEXT", help="A note for the reviewer.")] = "",
    owner: Owner = None,
) -> None:
    """Propose adding, changing or removing facts or skills. Nothing changes until approval."""
    keys, values = key or skill or [], [*map(_value, value or ())]
    described = description or [""] * len(keys)
    if (
        (key and skill)
        or not len(keys) == len(values) == len(described)
        or not (keys or remove or remove_skill)
    ):
        raise errors.InvalidArgument(
            "Give each --key a --value, or each --skill a --body, or name a key with --remove."
        )
    operations = [
        {"kind": "skill" if skill else "fact", "key": name, "value": text, "description": about}
        for name, text, about in zip(keys, values, described, strict=True)
    ]
    for kind, names in ("fact", remove), ("skill", remove_skill):
        operations += [{"action": "remove", "kind": kind, "key": name} for name in names or ()]
    with client() as book:
        staged = book.propose_plan(
            operations,
            evidence=[_citation(book, typed) for typed in evidence or ()],
            project=project,
            note=note,
            owner=resolve_owner(book, owner),
        )
    print_proposal(staged)
    if staged.state != "staged":
        terminal.complain(f"Nothing was staged: an identical proposal was already {staged.state}.")


@app.command()
def show(
    proposal: AnyId,
    at_version: AtVersion = None,
    at_position: AtPosition = None,
    at: AtTime = None,
) -> None:
    """Print a proposal with its evidence and decisions."""
    with client() as book:
        found = book.get_proposal(
            _id(book, proposal), at_version=at_version, **past(at, at_position)
        )
    terminal.print_as_of(found.as_of)
    print_proposal(found)


@app.command("list")
def list_proposals(
    state: Annotated[
        Literal["staged", "rejected", "promoted", "conflicted", "undone"] | None,
        Option(help="Only those in this state."),
    ] = None,
    project: o.Project = None,
    owner: Owners = None,
) -> None:
    """List proposals, newest first."""
    from minutebook.cli.memory import render

    with client() as book:
        rows = book.proposals(
            states=[state] if state else [], project=project, owner=resolve_owner(book, owner)
        )
        tables.print_rows(rows, render.proposal_cells, "There are no such proposals.")


@app.command()
def approve(proposal: AnyId, expected_version: o.Expected, reason: o.Reason) -> None:
    """Approve a proposal and write it to memory. Exits 1 if it conflicts with a later change."""
    if _decide(proposal, "approve", expected_version, reason).state == "conflicted":
        raise errors.ProposalConflict(
            "Memory changed after the proposal was staged, so the proposal is now conflicted and "
            "nothing was written. Stage it again if it still applies."
        )


@app.command()
def reject(proposal: AnyId, expected_version: o.Expected, reason: o.Reason) -> None:
    """Reject a proposal. It can be staged again only with different evidence."""
    _decide(proposal, "reject", expected_version, reason)


@app.command()
def undo(proposal: AnyId, expected_version: o.Expected, reason: o.Reason) -> None:
    """Undo an approved proposal, if its value is still the current one."""
    _decide(proposal, "undo", expected_version, reason)


@app.command()
def erase(proposal: AnyId, reason: erasure.Reason = "", yes: erasure.Yes = False) -> None:
    """Permanently erase a proposal's text, note and reasons, and the memory that it wrote."""
    with client() as book:
        proposal_id = _id(book, proposal)
        erasure.confirm(f"Erase {proposal_id}, and the memory that it became, for good?", yes)
        erasure.print_erasure(book.erase_proposal(proposal_id, reason=reason))


@app.command()
def policy(
    separate_approver: Annotated[
        bool | None, Option(help="Forbid people to approve their own proposals.")
    ] = None,
    add_reviewer: Annotated[
        Names, Option(metavar="WHO", help="Let this person review others' proposals; repeatable.")
    ] = None,
    remove_reviewer: Annotated[Names, Option(metavar="WHO", help="May be repeated.")] = None,
    reflect_with: Annotated[
        str | None, Option(metavar="HARNESS", help="Reflect on every run; '' turns it off.")
    ] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="For --reflect-with.")] = None,
) -> None:
    """Print the tenant's review policy, or change it."""
    from minutebook.cli.memory import render

    if model and not reflect_with:
        raise errors.InvalidArgument("--model goes with --reflect-with.")
    with client() as book:
        changes: dict[str, Any] = {"separate_approver": separate_approver}
        for name, given in ("add_reviewers", add_reviewer), ("remove_reviewers", remove_reviewer):
            changes[name] = given and [resolve_owner(book, who) for who in given]
        if reflect_with is not None:
            changes["reflect_with"] = {"harness": reflect_with or None, "model": model}
        changes = {name: value for name, value in changes.items() if value is not None}
        found = book.set_review_policy(**changes) if changes else book.review_policy()
    tables.print_one(found, render.policy)


def print_proposal(row: "Proposal") -> None:
    from minutebook.cli.memory import render

    tables.print_one(row, render.proposal)


def _decide(
    given: str, decision: Literal["approve", "reject", "undo"], version: int, reason: str
) -> "Proposal":
    from minutebook.cli.memory import render

    with client() as book:
        row = book.decide_proposal(
            _id(book, given), decision, expected_version=version, reason=reason
        )
    tables.print_rows([row], render.proposal_cells)
    return row


def _id(book: "Client", given: str) -> str:
    return whole_id(book, given, book.proposals, errors.ProposalNotFound, reviewers=True)


def _value(typed: str) -> str:
    text = run_options.text_or_stdin(typed)
    return text.replace("\r\n", "\n").rstrip("\n") if typed == "-" else text


def _citation(book: "Client", typed: str) -> dict[str, str | None]:
    session, at, version = typed.partition("@")
    if at and not version.isdecimal():
        raise errors.InvalidArgument("--evidence: put a version number after the @, as in 4f1c@12.")
    return {"session_id": resolve(book, session), "version": version if at else None}
