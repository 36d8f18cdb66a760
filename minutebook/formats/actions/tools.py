"""What a call asks for, by its tool's name and its arguments.

Harnesses give the same few tools many names, so one table serves them all, and also serves an agent
that Minutebook does not know. A call that nothing here explains has the one effect `other`.
"""

import re
import shlex
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import islice

from minutebook.api.actions import ActionKind
from minutebook.domain import limits
from minutebook.domain.values import well_formed
from minutebook.formats import base as f
from minutebook.formats.actions import code_mode, command_lines, patches, paths
from minutebook.formats.actions.effects import FILE_KINDS, CommitAttempt, Effect
from minutebook.formats.derived import embedded, folder_of
from minutebook.formats.lines import Json

_PATH_FIELDS = (
    *("file_path", "filePath", "path", "absolute_path", "notebook_path", "target_file", "file"),
    *("targetFile", "relativeWorkspacePath", "target_notebook", "filepath", "filename", "dir_path"),
)
_PATH_LISTS = ("paths", "file_paths", "filePaths", "locations", "replacements", "edits", "files")
_COMMAND_FIELDS = ("command", "cmd", "full_command", "commandLine", "keystrokes", "input")
_FOLDER_FIELDS = (
    "workdir",
    "cwd",
    "working_directory",
    "workingDirectory",
    "dir_path",
    "directory",
)
_PATCH_FIELDS = ("input", "patch", "patchText", "patch_text")
_URL = re.compile(r"https?://[^\s\"'<>`]*[^\s\"'<>`.,;:!?)\]]")
_AFFIXES = re.compile(r"^(?:functions\.|copilot_|vscode_|mcp__acp__)|_v\d$|[_. ]")
_MCP_NAME = re.compile(r"mcp__(.+?)__(.+)|mcp[_-](.+)|(?!web__|image_gen__)([\w-]+?)(?:__|/)(.+)")
_ACP_FOLDER = re.compile(r" \[(?:current working directory|in) ([^\]\n]+)\](?: \([^\[]*\))?$")
_TITLE_END_CHARS = 2000
_Reader = Callable[[Json], Iterator[Effect]]


def arguments_of(text: str) -> Json:
    """A call's arguments by name. Text that is not a JSON object is the argument `input`."""
    text = text.strip()
    return embedded(text) or ({"input": text} if text not in ("", "{}") else {})


def effects_of(tool: str, arguments: Json, *, harness: str = "", server: str = "") -> list[Effect]:
    """Paths may be relative to the agent's folder. Give an MCP `server` if the record names one."""
    found = islice(_effects(tool, arguments, harness, server), limits.CALL_ACTIONS.value)
    distinct = {(it.kind, it.target, it.command): it for it in found}
    return [*distinct.values()] or [Effect("other")]


def is_unknown(tool: str, harness: str) -> bool:
    """Whether a call's one effect is `other`, whatever its arguments and its record say."""
    return not (_reader_of(tool) or _mcp_tool(tool, harness) or harness == "codex")


def _effects(tool: str, arguments: Json, harness: str, server: str) -> Iterator[Effect]:
    if not server and (reader := _reader_of(tool)):
        yield from reader(arguments)
    elif mcp := (server, tool) if server else _mcp_tool(tool, harness):
        yield Effect("mcp", mcp[0])
        # A server has folders of its own, so only its absolute paths mean anything here.
        for effect in reader(arguments) if (reader := _reader_of(mcp[1])) else _url(arguments):
            is_known = effect.target and not paths.is_relative(effect.target)
            if is_known if effect.kind in FILE_KINDS else effect.target or effect.command:
                yield effect


def _mcp_tool(tool: str, harness: str) -> tuple[str, str] | None:
    """The server and its tool. The server is empty if the name does not show where it ends."""
    if found := _MCP_NAME.fullmatch(tool):
        return found[1] or found[4] or "", found[2] or found[5] or found[3].partition("_")[2]
    # Copilot CLI joins the two with a hyphen, which none of its own tools has.
    return ("", tool.rpartition("-")[2]) if harness == "copilot-cli" and "-" in tool else None


@lru_cache(maxsize=1024)
def _reader_of(tool: str) -> _Reader | None:
    return _READERS.get(_AFFIXES.sub("", tool).lower())


def _text(arguments: Json, fields: tuple[str, ...]) -> str:
    for field in fields:
        if (value := arguments.get(field)) and isinstance(value, str):
            return well_formed(value)
    return ""


def _files(kind: ActionKind, arguments: Json) -> Iterator[Effect]:
    found = [_text(arguments, _PATH_FIELDS), *map(well_formed, f.fields(arguments.get("changes")))]
    for field in _PATH_LISTS:
        for item in items if isinstance(items := arguments.get(field), list) else ():
            found.append(_text(item if isinstance(item, dict) else {"path": item}, _PATH_FIELDS))
    if not arguments:  # Telemetry can leave them out.
        yield Effect(kind)
    yield from (Effect(kind, paths.cleaned(path)) for path in found if path)


def _many_files(arguments: Json) -> Iterator[Effect]:
    return _files("read", {"paths": arguments.get("include") or arguments.get("paths")})


def _search(arguments: Json) -> Iterator[Effect]:
    """A search shows the lines of the files under its path, so it reads that path."""
    is_of_files = _text(arguments, ("pattern", "regex")) or arguments.get("isRegexp") is not None
    if is_of_files:
        yield from [*_files("read", arguments)] or [Effect("read", ".")]


def _editor(arguments: Json) -> Iterator[Effect]:
    if patches.BEGINNING in _text(arguments, _PATCH_FIELDS):
        return _patch(arguments)
    return _files("read" if arguments.get("command") == "view" else "write", arguments)


def _move(arguments: Json) -> Iterator[Effect]:
    yield from _files("delete", {"path": arguments.get("source")})
    yield from _files("write", arguments | {"path": arguments.get("destination")})


def _patch(arguments: Json) -> Iterator[Effect]:
    if changes := list(patches.changes_in(_text(arguments, _PATCH_FIELDS))):
        return (Effect(it.kind, paths.cleaned(it.target)) for it in changes)
    return _files("write", arguments)


def _shell(arguments: Json) -> Iterator[Effect]:
    folder = paths.cleaned(_text(arguments, _FOLDER_FIELDS))
    given = arguments.get("command") or arguments.get("cmd")
    if given and isinstance(given, list):
        words = [well_formed(f.json_text(word)) for word in given]
        if words[0] in ("apply_patch", "applypatch"):
            changes = patches.changes_in("\n".join(words[1:]))
            return (Effect(it.kind, paths.joined(folder, it.target)) for it in changes)
        script = command_lines.script_in(words) or shlex.join(words)
    elif line := f.fields(arguments.get("commandLine")):  # VS Code's record of a terminal.
        script = _text(line, ("userEdited", "toolEdited", "original"))
        folder = paths.cleaned(well_formed(folder_of(arguments.get("cwd"))))
    elif not (script := _text(arguments, _COMMAND_FIELDS)):
        script = _text(arguments, ("title",))  # It is all that some agents tell over ACP.
        if place := _ACP_FOLDER.search(script, max(len(script) - _TITLE_END_CHARS, 0)):
            script, folder = script[: place.start()], paths.cleaned(place[1])
    if script.strip():
        return iter(command_lines.effects_of(script.strip(), folder))
    return iter([] if arguments else [Effect("command")])


def _script_or_shell(arguments: Json) -> Iterator[Effect]:
    script = _text(arguments, ("input", "code"))
    calls = list(islice(code_mode.calls_in(script), limits.CALL_ACTIONS.value))
    if not calls:
        yield from _shell(arguments) if "input" not in arguments else ()
    for tool, given in calls:
        found = list(_effects(tool, given, "codex", "")) if tool != "exec" else []
        if not found and _reader_of(tool) is _shell:  # The script computes its command.
            found = [Effect("command", "", script, searched=(script,))]
        for it in found or [Effect("other")]:
            yield it._replace(is_one_of_several=True) if calls[1:] else it


def _terminal(arguments: Json) -> Iterator[Effect]:
    """A call that types into a running command, or only reads what it has printed since."""
    typed = _text(arguments, ("chars", "input")).strip()
    found = command_lines.effects_of(typed) if typed else [Effect("other")]
    yield from found
    if not any(it.commit for it in found):
        yield Effect("commit", commit=CommitAttempt(is_polled=True))


def _url(arguments: Json) -> Iterator[Effect]:
    given = [
        arguments.get("url"),
        *(urls if isinstance(urls := arguments.get("urls"), list) else ()),
    ]
    return (Effect("fetch", well_formed(url)) for url in given if url and isinstance(url, str))


def _fetch(arguments: Json) -> Iterator[Effect]:
    """Gemini CLI takes addresses from the text of a prompt."""
    in_text = _URL.findall(_text(arguments, ("prompt", "title", "input")))
    return iter([*_url(arguments)] or [Effect("fetch", url) for url in in_text or [""]])


def _mcp_call(arguments: Json) -> Iterator[Effect]:
    yield Effect("mcp", _text(arguments, ("server", "server_name", "serverName")))


# Each name is in lower case, and without underscores, a harness's prefix or a version.
_BY_NAMES: dict[str, _Reader] = {
    "read readfile readtextfile readmediafile readmultiplefiles view viewfile viewimage "
    "notebookread": partial(_files, "read"),
    "readmanyfiles": _many_files,
    "grep rg grepsearch ripgreprawsearch searchfilecontent findtextinfiles": _search,
    "write writefile writetextfile writetofile create createfile edit editfile multiedit replace "
    "notebookedit editnotebook editnotebookfile strreplace searchreplace replaceinfile insertedit "
    "inserteditintofile replacestring replacestringinfile multireplacestring "
    "multireplacestringinfile strreplaceeditor strreplacebasededittool texteditor "
    "fileeditor": _editor,
    "delete deletefile removefile": partial(_files, "delete"),
    "move movefile": _move,
    "applypatch patch applydiff": _patch,
    "bash shell powershell terminal execute localshell shellcommand execcommand containerexec "
    "unifiedexec runshellcommand runinterminal runterminalcmd runterminalcommand runcommand "
    "bashcommand executebash executecommand monitor": _shell,
    "exec": _script_or_shell,
    "writestdin writebash readbash bashoutput taskoutput getterminaloutput wait": _terminal,
    "webfetch fetch fetchwebpage fetchurl": _fetch,
    "websearch opensimplebrowser": _url,
    "callmcptool usemcptool readmcpresource readmcpresourcetool": _mcp_call,
}
_READERS = {name: reader for names, reader in _BY_NAMES.items() for name in names.split()}
