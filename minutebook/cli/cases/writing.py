"""Writes one case, or a folder of them, and says what each expects."""

import json
import operator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from minutebook.api.scores import Score
from minutebook.api.sessions import SessionRow
from minutebook.cases.files import SUFFIXES, write_case
from minutebook.cases.from_session import case_from_session
from minutebook.cases.model import CallPattern, Case
from minutebook.cli.common import options
from minutebook.cli.output import terminal
from minutebook.client.blocking import Client
from minutebook.domain import errors
from minutebook.domain.scores.values import ScoreFilter, kind_of, parse_filter
from minutebook.runner.settings import RunnerSettings

_ScoredBy = Literal["anyone", "person", "model"]
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_UNFIT = (
    errors.InvalidArgument,
    errors.LimitExceeded,
    errors.SessionErased,
    errors.SessionNotFound,
)
_SHOWN_RULES, _SHOWN_CHARS = 10, 120


@dataclass(frozen=True)
class CaseWriter:
    book: Client
    forbid: bool
    turns: int | None
    folders: list[str]

    def one(self, session_id: str, version: int | None, output: Path) -> None:
        row = self.book.get_session(session_id)
        path = output / _file_name(row, version) if output.is_dir() else output
        self._write(row, version, path, is_scored=False)
        if path.suffix.lower() not in SUFFIXES:
            terminal.complain("In a folder of cases, only names that end in .yaml or .yml count.")

    def scored(
        self,
        filters: list[str],
        scored_by: _ScoredBy,
        project: str | None,
        owner: str | None,
        folder: Path,
    ) -> None:
        """A file that is there already is kept, so a later call adds only what is new."""
        if folder.is_file() or (folder.suffix.lower() in SUFFIXES and not folder.is_dir()):
            raise errors.InvalidArgument("--score writes a file for each case; name a folder.")
        matching = self.book.sessions(
            scores=filters, scored_by=scored_by, project=project, owner=owner, archived="include"
        )
        if not (rows := list(matching)):
            raise errors.InvalidArgument("No session has such a score, so no case was written.")
        cases = 0
        for row in rows:
            for version in self._scored_versions(row, filters, scored_by):
                cases += self._add(row, version, folder / _file_name(row, version))
        if not cases:
            raise errors.InvalidArgument("None of the matching sessions can be made into a case.")

    def _scored_versions(
        self, row: SessionRow, filters: list[str], scored_by: _ScoredBy
    ) -> list[int | None]:
        """The versions that the matching scores are about. None stands for the whole session."""
        wanted = [parse_filter(it) for it in filters]
        versions = {
            score.at_version
            for score in self.book.scores(row.id)
            if score.at_version
            and scored_by in ("anyone", "model" if score.model_labelled else "person")
            and all(_meets(score, it) for it in wanted if it.name == score.name)
            and any(it.name == score.name for it in wanted)
        }
        return [*sorted(versions)] or [None]

    def _add(self, row: SessionRow, version: int | None, path: Path) -> bool:
        about = {"path": path, "session_id": row.id}
        if path.exists():
            terminal.report(about | {"status": "kept"}, f"Kept {path}, which exists.")
            return True
        try:
            self._write(row, version, path, is_scored=version is not None)
        except _UNFIT as error:
            terminal.complain(f"Skipped {row.id}: {error}")
            if options.json:
                terminal.print_json(about | {"status": "skipped", "notes": [str(error)]})
            return False
        return True

    def _write(self, row: SessionRow, version: int | None, path: Path, *, is_scored: bool) -> None:
        making = partial(
            case_from_session,
            session_id=row.id,
            version=version,
            forbid=self.forbid,
            turns=self.turns or (1 if is_scored else None),
            is_about_version=is_scored,
            folders=[*self.folders, *_local_workspace(row)],
        )
        case, notes = self.book.submit(making).result()
        write_case(case, path)
        written = {"path": path, "session_id": row.id, "status": "written"}
        written |= {"prompts": len(case.prompts), "notes": notes}
        lines = [f"Wrote {path}, with {terminal.counted(len(case.prompts), 'prompt')}."]
        terminal.report(written, "\n  ".join([*lines, *_rules(case), *notes]))


def _file_name(row: SessionRow, version: int | None) -> str:
    return f"{row.id}{f'-v{version}' if version else ''}.yaml"


def _local_workspace(row: SessionRow) -> list[str]:
    """The log names a run's workspace, and only a runner's settings say which folder that is."""
    if not (name := row.choices and row.choices.workspace):
        return []
    path = RunnerSettings.load(options.home).workspace_paths().get(name)
    return [str(path), str(path.resolve())] if path else []


def _meets(score: Score, wanted: ScoreFilter) -> bool:
    is_alike = score.kind == kind_of(wanted.value)
    if compare := _ORDERINGS.get(wanted.operator):
        return is_alike and compare(float(score.value), float(wanted.value))
    is_equal = is_alike and score.value == wanted.value
    return not wanted.operator or is_equal == (wanted.operator == "=")


def _rules(case: Case) -> list[str]:
    def shown(call: CallPattern) -> str:
        given = call.arguments | call.matching
        return f"{call.tool} {json.dumps(given, ensure_ascii=False)}" if given else call.tool

    rules = [f"Forbids {shown(it)}" for it in case.forbid.tools]
    rules += [f"Forbids the text {it}" for it in case.forbid.text]
    if together := case.forbid.tool_sequence:
        rules += ["Forbids making all of these calls:", *(f"  {shown(it)}" for it in together)]
    if (sequence := case.expect.tool_sequence) is not None:
        rules.append(f"Expects {', '.join(it.tool for it in sequence) or 'no tool call'}")
    cut = [it if len(it) <= _SHOWN_CHARS else f"{it[:_SHOWN_CHARS]}…" for it in rules]
    return cut[:_SHOWN_RULES] + ["…"] * (len(cut) > _SHOWN_RULES)
