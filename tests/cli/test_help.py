import typer

from minutebook.cli.help_sections import SECTIONS
from minutebook.cli.main import app


def test_help_lists_every_command_once_under_its_job(cli):
    commands = typer.main.get_command(app).commands
    shown = cli("--help").output

    assert sorted(" ".join(SECTIONS.values()).split()) == sorted(commands)
    assert shown.index("Run agents:") < shown.index("\n  approvals ") < shown.index("Debug a run:")
    assert "Other commands" not in shown
