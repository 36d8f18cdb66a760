"""`minutebook import`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from minutebook.cli.common import client, interrupt_on_sigterm, labels
from minutebook.cli.output import terminal


def import_files(
    paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="[PATH]...",
            help="Files or folders. By default, the folders of every known agent.",
            readable=False,
        ),
    ] = None,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Keep importing as the files grow, until interrupted.")
    ] = False,
    label: Annotated[
        list[str] | None,
        Option(metavar="KEY[=VALUE]", help="Give the sessions this label. May be repeated."),
    ] = None,
    project: Annotated[
        str | None, Option(metavar="NAME", help="Put new sessions in this project.")
    ] = None,
) -> None:
    """Find and import agents' transcripts.

    Importing again adds only what is new.
    """
    from minutebook.cli.imports.follow import import_and_follow
    from minutebook.cli.imports.found import say_what_was_found
    from minutebook.cli.imports.process_pool import Helpers, is_worthwhile
    from minutebook.cli.imports.report import Tally, import_with_progress
    from minutebook.importers.agent_folders import agent_folders
    from minutebook.importers.file_watcher import Changes
    from minutebook.importers.importer import Importer
    from minutebook.importers.session_options import SessionOptions

    interrupt_on_sigterm()
    given = SessionOptions(labels(label), project)
    if any(":" in it and "=" not in it for it in label or ()):
        terminal.complain("A label with a colon has no value. To give one, write KEY=VALUE.")
    tally = Tally(relative=any(not it.is_absolute() for it in paths or ()))
    changes = Changes(paths or agent_folders)
    files = changes.scan()
    if not paths:
        say_what_was_found(files)
    with ExitStack() as exits:
        helpers = Helpers(files, given) if is_worthwhile(files) else None
        if helpers:
            exits.callback(helpers.stop)
        book = exits.enter_context(client())
        new_importer = partial(Importer, following=follow, options=given)

        def import_all(importer: Importer) -> None:
            import_with_progress(book, importer, helpers, files, tally)
            tally.summarise()

        if follow:
            return import_and_follow(book, changes, new_importer, import_all, tally)
        import_all(new_importer(book))
    return tally.raise_if_failed()
