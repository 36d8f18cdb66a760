"""Groups the commands by job in `minutebook --help`."""

from typing import Any

from typer.core import TyperGroup

SECTIONS = {
    "Record and read": "import reparse collect acp sessions search events watch mcp",
    "Run agents": "run approvals schedules services harnesses runner",
    "Debug a run": "replay debug playback",
    "Test agents": "cases test",
    "Review memory": "reflect attempts proposals memory",
    "Report": "usage scores budgets export",
    "Investigate": "actions blame secrets",
    "Audit and erase": "audit holds erase-person erase-label retention cleanup",
    "Manage access": "login logout whoami principals groups tokens fleet",
    "Operate": "serve console doctor info migrate store projections stream components reload",
}
_SUMMARY_CHARS = 200


class SectionedHelp(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        left = dict(self.commands)
        sections = {
            title: [(name, left.pop(name)) for name in names.split() if name in left]
            for title, names in SECTIONS.items()
        }
        width = max(map(len, self.commands))
        for title, commands in (sections | {"Other commands": [*left.items()]}).items():
            rows = [
                (name.ljust(width), it.get_short_help_str(_SUMMARY_CHARS)) for name, it in commands
            ]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
