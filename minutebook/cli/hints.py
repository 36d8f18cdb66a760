"""Help for answers that would be right, but easy to misread."""

from difflib import get_close_matches
from typing import TYPE_CHECKING

from minutebook.cli.common import options
from minutebook.cli.output import terminal
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook import Client


def check_group(book: "Client", group: str | None) -> None:
    """Refuse a mistyped group, whose total would be zero."""
    if group and group not in (names := [it.name for it in book.groups()]):
        near = [it for it in names if it.lower() == group.lower()] or get_close_matches(
            group, names
        )
        advice = f"did you mean {near[0]}?" if near else "see 'minutebook groups list'."
        raise errors.InvalidArgument(f"No group that you can see is named {group!r}; {advice}")


def note_own_sessions(book: "Client", owner: str | None, session: str | None = None) -> None:
    """Tell an auditor or an admin who named nobody that the answer is not the company's.

    The owner of a home is an admin too, but is usually the only person in it.
    """
    if owner or session or options.json:
        return
    caller = book.identity()
    if caller.role in ("admin", "auditor") and caller.credential != "home":
        terminal.complain("This covers only your own sessions; add --owner '*' for everyone's.")
