"""The files and addresses that well-known programs take from their arguments."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from minutebook.api.actions import ActionKind
from minutebook.formats.actions.effects import Effect

_URL = re.compile(r"[a-z][a-z0-9+]*://.|[\w.-]+@[\w.-]+:.")
_REMOTE = re.compile(r"[\w.@-]{2,}:")
_POWERSHELL_PATHS = ("-path", "-literalpath", "-filepath")


class Arguments(NamedTuple):
    operands: list[str]
    options: list[tuple[str, str]]
    """Each option with its value. `-rf` is two options, `-r` and `-f`."""

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]

    def has(self, *names: str) -> bool:
        return bool(self.values(*names))


def parsed(words: list[str], valued: str = "") -> Arguments:
    """`valued` lists the options that take a value: letters first, and then long names."""
    letters, *names = valued.split(" ")
    found, rest = Arguments([], []), iter(words)
    for word in rest:
        if word == "--":
            found.operands.extend(rest)
        elif word.startswith("--"):
            name, has_value, value = word.partition("=")
            takes_next = not has_value and name[2:] in names
            found.options.append((name, next(rest, "") if takes_next else value))
        elif word.startswith("-") and word != "-":
            for at, letter in enumerate(word[1:20], start=2):
                if letter in letters:
                    found.options.append((f"-{letter}", word[at:] or next(rest, "")))
                    break
                found.options.append((f"-{letter}", ""))
        else:
            found.operands.append(word)
    return found


def _each(kind: ActionKind, targets: list[str]) -> Iterator[Effect]:
    return (Effect(kind, target) for target in targets)


def _on_operands(kind: ActionKind, valued: str, words: list[str]) -> Iterator[Effect]:
    return _each(kind, parsed(words, valued).operands)


def _after_expression(valued: str, words: list[str]) -> Iterator[Effect]:
    """For programs like grep, whose first operand is no file unless an option stands in for it."""
    given = parsed(words, valued)
    files = given.operands[0 if given.has("-e", "-f", "--regexp", "--files") else 1 :]
    return _each("read", given.values("-f") + [it for it in files if "=" not in it])


def _jq(words: list[str]) -> Iterator[Effect]:
    pairs = {at for at, word in enumerate(words) if word in ("--arg", "--argjson")}
    rest = [word for at, word in enumerate(words) if pairs.isdisjoint((at, at - 1, at - 2))]
    given = parsed(rest, " indent")
    return _each("write" if given.has("-i", "--inplace") else "read", given.operands[1:])


def _sed(words: list[str]) -> Iterator[Effect]:
    # The suffix of a backup is joined to `-i`, or on macOS is an empty word after it.
    words = [re.sub(r"^(-[nErsuz]*i).+", r"\1", word) for word in words if word]
    if "-i" in words[:-1] and words[words.index("-i") + 1].startswith("."):
        del words[words.index("-i") + 1]
    given = parsed(words, "efl expression file")
    files = given.operands[0 if given.has("-e", "-f", "--expression", "--file") else 1 :]
    return _each("write" if given.has("-i", "--in-place") else "read", files)


def _perl(words: list[str]) -> Iterator[Effect]:
    given = parsed([re.sub(r"^(-\w*i)\..+", r"\1", word) for word in words], "eEIM")
    if given.has("-e", "-E") and given.has("-i", "-n", "-p"):
        yield from _each("write" if given.has("-i") else "read", given.operands)


def _sort(words: list[str]) -> Iterator[Effect]:
    given = parsed(words, "kotST")
    yield from _each("read", given.operands)
    yield from _each("write", given.values("-o"))


def _copy(of_source: ActionKind, valued: str, words: list[str]) -> Iterator[Effect]:
    given = parsed(words, valued)
    folders = given.values("-t", "--target-directory") if "t" in valued.split(" ")[0] else []
    *sources, target = [*given.operands, *folders] or [""]
    is_folder = bool(folders or sources[1:]) or target.endswith(("/", "\\")) or target == "."
    for source in sources:
        yield Effect("fetch" if _REMOTE.match(source) else of_source, source)
        name = re.split(r"[/\\:]", source.rstrip("/\\"))[-1]
        if _REMOTE.match(target):
            yield Effect("fetch", target)
        else:
            yield Effect("write", f"{target}/{name}" if is_folder else target)


def _dd(words: list[str]) -> Iterator[Effect]:
    yield from _each("read", [word[3:] for word in words if word.startswith("if=")])
    yield from _each("write", [word[3:] for word in words if word.startswith("of=")])


def _curl(words: list[str]) -> Iterator[Effect]:
    data = ("-d", "--data", "--data-binary", "--data-urlencode", "--json", "-F", "--form")
    given = parsed(
        words,
        "AbcCdDeEFHKmoruTwxX data data-binary data-raw data-urlencode json form header request url "
        "output upload-file user user-agent cookie proxy max-time connect-timeout retry write-out "
        "cacert cert key resolve proto retry-delay",
    )
    yield from _each("fetch", [*filter(_is_address, given.operands), *given.values("--url")])
    sent = (re.match(r"(?:[\w-]+=?)?@([^;]+)", value) for value in given.values(*data))
    yield from _each("read", [it[1] for it in sent if it] + given.values("-T", "--upload-file"))
    yield from _each("write", given.values("-o", "--output"))


def _wget(words: list[str]) -> Iterator[Effect]:
    given = parsed(words, "aeioOPtTU header output-document post-data post-file user-agent")
    yield from _each("fetch", [*filter(_is_address, given.operands)])
    yield from _each("read", given.values("--post-file"))
    yield from _each("write", given.values("-O", "--output-document"))


def _is_address(word: str) -> bool:
    return re.match(r"[a-z]+://|localhost|\$|[\w-]+\.[\w-]", word) is not None


def _cmdlet(kind: ActionKind, words: list[str]) -> Iterator[Effect]:
    """A PowerShell command takes its path by name, or else as its first argument."""
    named = (b for a, b in pairwise(words) if a.lower() in _POWERSHELL_PATHS)
    plain = [word for word in words if word.lower() not in ("-raw", "-force", "-recurse")]
    return _each(kind, [*named] or [word for word in plain[:1] if not word.startswith("-")])


def urls_in(words: list[str]) -> Iterator[Effect]:
    return _each("fetch", [word for word in words if _URL.match(word)])


def of_git(subcommand: str, words: list[str]) -> Iterator[Effect]:
    if subcommand in ("clone", "fetch", "pull", "push", "ls-remote"):
        yield from urls_in(words)
    elif subcommand == "mv":
        yield from _copy("delete", "", words)
    elif subcommand == "checkout" and "--" in words:
        yield from _each("write", words[words.index("--") + 1 :])
    elif subcommand in ("rm", "restore"):
        given = parsed(words, "s source")
        if not given.has("--cached", "--staged", "-S", "-n") or given.has("--worktree", "-W"):
            yield from _each("delete" if subcommand == "rm" else "write", given.operands)


_GREP = "ABCdDefm regexp file include exclude exclude-dir context max-count"
_RIPGREP = "ABCEefgjmMrtT regexp file glob iglob type type-not context max-count max-depth color"
_BY_NAMES: dict[str, Callable[[list[str]], Iterator[Effect]]] = {
    "cat tac less more bat wc strings diff cmp uniq source .": partial(_on_operands, "read", "U"),
    "md5sum sha1sum sha256sum shasum base64": partial(_on_operands, "read", "aw"),
    "head tail": partial(_on_operands, "read", "nc lines bytes"),
    "nl cut": partial(_on_operands, "read", "bcdfnsvw"),
    "xxd od hexdump": partial(_on_operands, "read", "AjlnNst"),
    "tee sponge": partial(_on_operands, "write", ""),
    "touch truncate": partial(_on_operands, "write", "drst"),
    "rm rmdir unlink trash": partial(_on_operands, "delete", ""),
    "shred": partial(_on_operands, "delete", "ns"),
    "grep egrep fgrep": partial(_after_expression, _GREP),
    "rg": partial(_after_expression, _RIPGREP),
    "awk gawk": partial(_after_expression, "fFv"),
    "jq": _jq,
    "sed gsed": _sed,
    "perl": _perl,
    "sort": _sort,
    "cp install": partial(_copy, "read", "gmot target-directory"),
    "mv": partial(_copy, "delete", "t target-directory"),
    "scp": partial(_copy, "read", "FiJoP"),
    "rsync": partial(_copy, "read", "e exclude include"),
    "dd": _dd,
    "curl": _curl,
    "wget": _wget,
    "http https xh invoke-webrequest invoke-restmethod iwr irm": urls_in,
    "get-content": partial(_cmdlet, "read"),
    "set-content add-content out-file new-item": partial(_cmdlet, "write"),
    "remove-item": partial(_cmdlet, "delete"),
}
PROGRAMS = {name: read for names, read in _BY_NAMES.items() for name in names.split()}
