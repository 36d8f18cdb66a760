"""Splits a shell script into its simple commands, without running anything.

It reads any text in one pass and never fails. It knows quotes, redirections, here-documents and
substitutions, which is what it takes to tell a command from the text that a command is given.
"""

import re
from dataclasses import dataclass, field

from minutebook.domain import limits

_DEEPEST = 20
_TOKEN = re.compile(
    r"""(?:[ \t\r]|\\\r?\n)*+(?:
        (?P<redirect>\d{0,2}(?:<<<|<<-?|>>|>\||[<>]&|[<>](?!\())|&>>?)
      | (?P<operator>&&|\|\||\|&?|[;&\n)]|\((?!\())
      | (?P<ignored>\#[^\n]*|\(\([^)]*\)?\)?|\Z)
      | (?P<plain>[^\s'"\\$`;&|<>()]++(?![^\s;&|<>()]))
    )?""",
    re.VERBOSE,
)
# A backslash before a name stays, since it is then far likelier to be part of a Windows path.
_UNQUOTED = re.compile(r"""(?:[^ \t\r\n'"\\$`;&|<>()]++|\\(?=[\w.]))++""")
_DOUBLE_QUOTED = re.compile(r"""(?:[^"\\$`]++|\\(?!["\\$`\n]))++""")
_SINGLE_QUOTED = re.compile(r"'([^']*)'?|\$'((?:[^'\\]++|\\.)*+)'?", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\(\([^)]*\)?\)?)?")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.{0,256})", re.DOTALL)
_UNKNOWN = "$(…)"
"""What a word has in place of a command's output."""


@dataclass(slots=True)
class Command:
    after: str
    """The operator before the command, such as `&&`, or nothing for the first."""
    shells: tuple[int, ...]
    """Where each subshell that the command is in begins, the outermost first."""
    words: list[str] = field(default_factory=list)
    redirects: list[tuple[str, str]] = field(default_factory=list)
    document: tuple[int, int] = (0, 0)
    """Where in the script the command's here-document begins and ends."""
    is_piped: bool = False


def commands_of(script: str) -> list[Command]:
    """The commands in the order in which they run. Variables that the script sets are filled in."""
    parser = _Parser(script)
    parser.read_list((), closer="")
    return parser.commands


class _Parser:
    def __init__(self, script: str) -> None:
        self.commands: list[Command] = []
        self._text = script
        self._at = 0
        self._steps_left = limits.SHELL_TOKENS.value
        self._variables: dict[str, str] = {}
        self._awaited: list[tuple[Command, str]] = []
        """The commands whose here-documents begin on the next line, each with its last line."""

    def read_list(self, shells: tuple[int, ...], closer: str) -> None:
        text, command = self._text, Command("", shells)
        while self._goes_on() and (token := _TOKEN.match(text, self._at)):
            self._at, kind = token.end(), token.lastgroup
            if kind == "plain":
                command.words.append(token[kind])
            elif kind == "redirect":
                self._redirect(command, token[kind].lstrip("0123456789"))
            elif kind == "operator":
                command = self._end(command, token[kind])
                if token[kind] == closer:
                    return
            elif kind is None:
                command.words.append(self._word(shells))
        self._end(command, "")

    def _goes_on(self) -> bool:
        self._steps_left -= 1
        return self._at < len(self._text) and self._steps_left > 0

    def _end(self, command: Command, operator: str) -> Command:
        """Ends a command at an operator, and returns the next."""
        if is_given := bool(command.words or command.redirects):
            command.is_piped = operator in ("|", "|&")
            self.commands.append(command)
            self._assign(command.words)
        if operator == "\n":
            self._read_documents()
        elif operator == "(" and len(command.shells) < _DEEPEST:
            self.read_list((*command.shells, self._at), closer=")")
        goes_on = operator == "\n" and not is_given
        return Command(command.after if goes_on else operator, command.shells)

    def _assign(self, words: list[str]) -> None:
        if words and ("=" in words[0] or words[0] == "export"):
            found = [_ASSIGNMENT.fullmatch(word) for word in words if word != "export"]
            if all(found):
                self._variables.update((it[1], it[2]) for it in found if it)

    def _redirect(self, command: Command, operator: str) -> None:
        while self._text.startswith((" ", "\t"), self._at):
            self._at += 1
        target = self._word(command.shells)
        if operator in ("<<", "<<-"):
            self._awaited.append((command, target.lstrip("\\")))
        command.redirects.append((operator, target))

    def _read_documents(self) -> None:
        text = self._text
        for command, last_line in self._awaited:
            start = end = self._at
            self._at = len(text)
            while end < len(text):
                line_end = text.find("\n", end) + 1 or len(text)
                if text[end:line_end].strip() == last_line:
                    self._at = line_end
                    break
                end = line_end
            command.document = (start, end)
        self._awaited.clear()

    def _word(self, shells: tuple[int, ...]) -> str:
        text, pieces, is_quoted = self._text, [], False
        while self._goes_on():
            at = self._at
            if run := (_DOUBLE_QUOTED if is_quoted else _UNQUOTED).match(text, at):
                self._at = run.end()
                pieces.append(run[0])
            elif text[at] == '"':
                self._at, is_quoted = at + 1, not is_quoted
            elif text[at] == "\\":
                self._at = at + 2
                pieces.append(text[at + 1 : at + 2].strip("\n"))
            elif not is_quoted and (quoted := _SINGLE_QUOTED.match(text, at)):
                self._at = quoted.end()
                pieces.append(quoted[1] or (quoted[2] or "").replace("\\n", "\n"))
            elif text.startswith(("$(", "<(", ">(", "`"), at) and text[at : at + 3] != "$((":
                pieces.append(self._substitution(shells))
            elif variable := _VARIABLE.match(text, at):
                self._at = variable.end()
                pieces.append(self._variables.get(variable[1] or variable[2], variable[0]))
            else:
                break
        return "".join(pieces)

    def _substitution(self, shells: tuple[int, ...]) -> str:
        """Reads the commands in a word. If they only print a here-document, returns that."""
        text, start, first = self._text, self._at, len(self.commands)
        if text[start] == "`":
            self._at = text.find("`", start + 1) + 1 or len(text)
            words = text[start + 1 : self._at - 1].split()
            self.commands.append(Command("(", (*shells, start), words))
            return _UNKNOWN
        self._at += 2
        if len(shells) < _DEEPEST:
            self.read_list((*shells, start), closer=")")
        if len(self.commands) == first + 1 and self.commands[first].words == ["cat"]:
            return text[slice(*self.commands[first].document)].rstrip("\n") or _UNKNOWN
        return _UNKNOWN
