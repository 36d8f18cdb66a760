"""What a command line does: the command itself, and the files, addresses and commits in it."""

import re
from collections.abc import Iterator

from minutebook.domain import limits
from minutebook.formats.actions import commits, patches, paths, programs
from minutebook.formats.actions.effects import FILE_KINDS, Effect
from minutebook.formats.actions.shell import Command, commands_of

_DEEPEST = 4
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "fish", "pwsh", "powershell", "cmd"}
_SCRIPT_OPTION = re.compile(r"-[a-z]{0,3}c[a-z]?|-[Cc]ommand|/[Cc]")
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{"}
# Each program that runs another has the letters of its options that take a value.
_WRAPPERS = {"sudo": "ugCDhp", "doas": "u", "env": "uC", "nice": "n", "timeout": "ks"}
_WRAPPERS |= {"xargs": "ILnPdE", "time": "fo", "nohup": "", "exec": "a", "command": ""}
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PATCHERS = {"apply_patch", "applypatch", "patch"}
_DOCUMENT_WRITERS = {"cat", "tee", "git", "gh", *_PATCHERS}
_MOVES = {"cd", "pushd", "set-location"}
_PWD = re.compile(r"^\$(?:PWD\b|\{PWD\})")
# These are devices, the placeholder of `xargs`, and names that only a running shell would know.
_NO_FILE = re.compile(r"/dev/(?:null|std|tty|fd/|zero|u?random).*|-|\{\}|NUL|(?:.*/)?\$[^/.]*")


def effects_of(script: str, folder: str = "") -> list[Effect]:
    """Paths are given from `folder`, which may itself be relative or empty."""
    reading = _Reading()
    searched = reading.read(script, folder, 0)
    is_one_of_several = reading.steps > 1
    found = [
        *reading.effects,
        *commits.attempts(reading.git_commands, reading.chain, reading.steps),
    ]
    return [
        Effect("command", "", script, searched=(searched, "\n".join(reading.simple_commands))),
        *(Effect(it.kind, it.target, script, is_one_of_several, (), it.commit) for it in found),
    ]


def script_in(words: list[str]) -> str | None:
    """The script of a command like `bash -c SCRIPT`, or None for any other command."""
    if words and _name_of(words[0]) in _SHELLS:
        for at, word in enumerate(words[1:-1], start=2):
            if _SCRIPT_OPTION.fullmatch(word):
                return words[at] if word.islower() and word[0] == "-" else " ".join(words[at:])
    return None


class _Reading:
    def __init__(self) -> None:
        self.effects: list[Effect] = []
        self.simple_commands: list[str] = []
        self.git_commands: list[commits.GitCommand] = []
        self.steps = 0
        self._words_left = limits.SHELL_TOKENS.value
        self.chain = 0
        """Commands have the same number if each runs only when those before it succeeded."""

    def read(self, script: str, start: str, depth: int) -> str:
        """Notes the effects. Returns the script without the documents that it only writes down."""
        folders: dict[tuple[int, ...], list[str]] = {(): [start]}
        cuts, prose, commands = [], "", commands_of(script)
        for command, following in zip(commands, [*commands[1:], None], strict=False):
            self._words_left -= len(command.words)  # The scripts inside a script share its limit.
            if self._words_left < 0:
                break
            stack = _folders_of(command.shells, folders)
            words = _without_wrappers(command.words)
            name, document = _name_of(words[0]) if words else "", script[slice(*command.document)]
            self.chain += command.after != "&&" and not command.shells
            # A commit's message or a pull request's text is often a substituted here-document.
            said = [it for it in words[1:] if name not in ("git", "gh") or it != prose]
            self.simple_commands.append(" ".join([name, *said]))
            if name in _MOVES or name == "popd":
                _move(stack, name, programs.parsed(words[1:]).operands)
                continue
            self.steps += 1
            reader = _without_wrappers(following.words) if following and command.is_piped else []
            feeds = _name_of(reader[0]) if reader else ""
            inner = script_in(words)
            if inner is None and document and _SHELLS.intersection((name, feeds)):
                inner = document
            if inner is not None and depth < _DEEPEST:
                self.steps -= 1
                self.read(inner, stack[-1], depth + 1)
            elif name in _DOCUMENT_WRITERS and document and feeds in ("", *_DOCUMENT_WRITERS):
                cuts.append(command.document)
                prose = document.rstrip("\n")
            self._add(_redirections(command) if name != "[[" else iter(()), stack[-1])
            if name == "git":
                self._git(words[1:], command, document, stack[-1])
            elif name in _PATCHERS or feeds in _PATCHERS:
                self._add(patches.changes_in("\n".join([document, *words[1:]])), stack[-1])
            elif program := programs.PROGRAMS.get(name):
                self._add(program(words[1:]), stack[-1])
        edges = [0, *(edge for cut in sorted(cuts) for edge in cut), len(script)]
        return "".join(script[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))

    def _git(self, words: list[str], command: Command, document: str, folder: str) -> None:
        rest = iter(words)
        for word in rest:
            if word in ("-C", "-c", "--git-dir", "--work-tree"):
                value = next(rest, "")
                folder = paths.joined(folder, value) if word == "-C" else folder
            elif not word.startswith("-"):
                arguments = list(rest)
                is_hidden = command.is_piped or any(">" in it for it, _ in _files_of(command))
                chain = -self.steps if command.after == "||" else self.chain  # It may be skipped.
                git = commits.GitCommand(word, arguments, document, chain, self.steps, is_hidden)
                self.git_commands.append(git)
                if word == "apply" and "--check" not in arguments:
                    self._add(patches.changes_in(document), folder)
                self._add(programs.of_git(word, arguments), folder)

    def _add(self, effects: Iterator[Effect], folder: str) -> None:
        for effect in effects:
            if effect.kind not in FILE_KINDS:
                self.effects.append(effect)
            elif effect.target and not _NO_FILE.fullmatch(path := _without_pwd(effect.target)):
                self.effects.append(Effect(effect.kind, paths.joined(folder, path)))


def _without_pwd(path: str) -> str:
    return _PWD.sub(".", path)


def _name_of(program: str) -> str:
    return program.replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")


def _without_wrappers(words: list[str]) -> list[str]:
    """The command that runs in the end, without keywords, variables and programs like `sudo`."""
    at, valued = 0, None
    while at < len(words):
        word = words[at]
        if (name := word.rpartition("/")[2]) in _WRAPPERS:
            valued = _WRAPPERS[name]
        elif valued is not None and (word.startswith("-") or word[:1].isdigit()):
            at += len(word) == 2 and word[0] == "-" and word[1] in valued
        elif word not in _KEYWORDS and not _ASSIGNMENT.match(word):
            break
        at += 1
    return words[at:]


def _folders_of(shells: tuple[int, ...], folders: dict[tuple[int, ...], list[str]]) -> list[str]:
    """A subshell's stack of folders, which begins as a copy of the enclosing shell's."""
    if shells not in folders:
        folders[shells] = _folders_of(shells[:-1], folders)[-1:]
    return folders[shells]


def _move(stack: list[str], name: str, operands: list[str]) -> None:
    """The stack's top is the working folder, and under it is the one before."""
    target = operands[-1] if operands else "~"
    if name == "popd":
        del stack[max(len(stack) - 1, 1) :]
    elif target == "-":
        stack.append(stack[max(len(stack) - 2, 0)])
    else:
        stack.append(paths.joined(stack[-1], _without_pwd(target or ".")))


def _files_of(command: Command) -> Iterator[tuple[str, str]]:
    for operator, target in command.redirects:
        is_descriptor = operator.endswith("&") and (target.isdigit() or target == "-")
        if not (is_descriptor or operator.startswith("<<")):
            yield operator, target


def _redirections(command: Command) -> Iterator[Effect]:
    return (Effect("write" if ">" in it else "read", path) for it, path in _files_of(command))
