"""Finds, reads and writes the files of cases."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from minutebook.cases import yaml_text
from minutebook.cases.model import FORMAT_VERSION, BadKey, Case
from minutebook.domain import errors, limits

SUFFIXES = (".yaml", ".yml")
_VERSION_KEY = "minutebook_case"
_HEADER = """\
# A regression test. Run it with "minutebook test FILE --harness NAME". You may add these keys:
# expect: completes, tool_sequence, tools, text, commands, max_turns, max_tokens, max_spend_usd
# forbid: tool_sequence, tools, text
# A call is a tool's name, or {tool: NAME, arguments: {NAME: VALUE}, matching: {NAME: 'PATTERN'}}
"""
_PROBLEMS = {
    "missing": "this key is required",
    "model_type": "give keys with values here",
    "dict_type": "give keys with values here",
    "list_type": "give a list here",
    "string_type": "give a text here; quote a text that has a colon or brackets",
    "too_short": "give at least one",
}


def find_cases(path: Path) -> list[Path]:
    """The file itself, or the YAML files in a folder and its subfolders, apart from hidden ones."""
    if not path.exists():
        raise errors.InvalidArgument(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    if not (found := sorted(_yaml_files(path))):
        raise errors.InvalidArgument(f"{path} has no case: no file's name ends in .yaml or .yml.")
    return found


def _yaml_files(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:  # A folder that is passed over would look like a pass.
        raise error

    seen = set()
    for folder, subfolders, names in os.walk(top, onerror=refuse, followlinks=True):
        seen.add(os.path.realpath(folder))
        new = (it for it in subfolders if os.path.realpath(Path(folder, it)) not in seen)
        subfolders[:] = [it for it in new if not it.startswith(".")]
        shown = (Path(folder, it) for it in names if not it.startswith("."))
        yield from (it for it in shown if it.suffix.lower() in SUFFIXES)


def read_case(path: Path) -> Case:
    """Raises `InvalidArgument` with the file, the line, the key and the cause."""
    with path.open("rb") as file:
        return parse_case(file.read(limits.CASE_BYTES.value + 1), str(path))


def parse_case(data: bytes, name: str) -> Case:
    def refusal(line: int | None, problem: str) -> errors.InvalidArgument:
        return errors.InvalidArgument(f"{name}{f', line {line}' if line else ''}: {problem}.")

    _check_size(data, name)
    try:
        document = yaml_text.Document(data)
    except yaml_text.BadYaml as error:
        raise refusal(error.line, str(error)) from None
    if not isinstance(fields := document.value, dict) or _VERSION_KEY not in fields:
        raise refusal(None, f"this is not a case, since it lacks the line '{_VERSION_KEY}: 1'")
    if str(fields.pop(_VERSION_KEY)) != str(FORMAT_VERSION):
        problem = f"{_VERSION_KEY}: this Minutebook reads only the format {FORMAT_VERSION}"
        raise refusal(document.line_of((_VERSION_KEY,)), problem)
    try:
        return Case.model_validate(fields)
    except ValidationError as error:
        path, problem = _first_problem(error)
        key = "".join(f"[{it + 1}]" if isinstance(it, int) else f".{it}" for it in path)
        raise refusal(document.line_of(path), f"{key[1:]}: {problem}") from None


def _first_problem(error: ValidationError) -> tuple[yaml_text.KeyPath, str]:
    first = error.errors(include_input=False, include_url=False)[0]
    cause = first.get("ctx", {}).get("error")
    path = (*first["loc"], *(cause.path if isinstance(cause, BadKey) else ()))
    said = first["msg"].replace("Input should", "it should")
    return path, str(cause) if cause else _PROBLEMS.get(first["type"], said)


def case_text(case: Case) -> str:
    """The text of the case's file. It leaves out defaults, and uses the short forms."""
    fields = case.model_dump(exclude_defaults=True)
    fields["expect"] = {"completes": case.expect.completes} | fields.get("expect", {})
    fields["prompts"] = [_shortened(it, "text") for it in fields["prompts"]]
    for section in (fields, fields["expect"], fields.get("forbid", {})):
        for key in section.keys() & {"allow", "tool_sequence", "tools"}:
            section[key] = [_shortened(it, "tool") for it in section[key]]
    ordered = {key: fields[key] for key in Case.model_fields if key in fields}
    return _HEADER + yaml_text.dumps({_VERSION_KEY: FORMAT_VERSION} | ordered)


def _shortened(fields: dict[str, Any], key: str) -> Any:
    return fields[key] if fields.keys() == {key} else fields


def write_case(case: Case, path: Path) -> None:
    """Writes a new file. It never replaces one, because people edit them."""
    _check_size(data := case_text(case).encode(), str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = path.open("xb")
    except FileExistsError:
        raise errors.InvalidArgument(f"{path} exists; name a new file, or remove it.") from None
    try:
        with file:
            file.write(data)
    except BaseException:
        path.unlink()
        raise


def _check_size(data: bytes, name: str) -> None:
    if len(data) > (most := limits.CASE_BYTES).value:
        raise errors.LimitExceeded(
            f"{name}: a case may have at most {most.value // limits.MIB} MiB ({most.name}). "
            "Make one of fewer turns, with ID@N or --turns.",
            limit=most.name,
            maximum=most.value,
        )
