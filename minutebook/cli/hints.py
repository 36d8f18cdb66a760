"""Notes on standard error, for answers that are right but easy to misread."""

from typing import TYPE_CHECKING

from minutebook.cli.common import options
from minutebook.cli.output import terminal

if TYPE_CHECKING:
    from minutebook import Client


def note_own_sessions(book: "Client", owner: str | None, session: str | None = None) -> None:
    """Tell an auditor or an admin who named nobody that the answer is not the company's.

    The owner of a home is an admin too, but is usually the only person in it.
    """
    if owner or session or options.json:
        return
    caller = book.identity()
    if caller.role in ("admin", "auditor") and caller.credential != "home":
        terminal.complain("This covers only your own sessions; add --owner '*' for everyone's.")
