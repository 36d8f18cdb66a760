"""An agent moves a long tool result into a *side file*, and leaves only a preview in the message.

Such a file is a part of its message: it is exported, withheld and removed with it. The two are
matched by the file's *stem*, which is its name without the folder and the suffix.
"""

import re
from pathlib import PureWindowsPath

from minutebook.domain.messages import ToolResultPart
from minutebook.domain.name_hasher import NameHasher

REDACTED = "side_file_redacted"
"""The `reason` with which an import of a redacted side file is refused."""

RESUMED_FOLDER = "tool-results/resumed"
"""Where `sessions resume` puts the side files of the history, below the new session's folder."""

_RESULTS_FOLDER = "tool-results"
_PREVIEW = re.compile(r"<persisted-output>\s*.{0,200}?saved to: (.+)")


def path_in(result: ToolResultPart) -> str:
    """The path in the result's preview, as it is written there."""
    return preview[1].strip() if (preview := _PREVIEW.match(result.text)) else ""


def named_by(result: ToolResultPart) -> PureWindowsPath | None:
    """The path in the result's preview. A Windows path takes either kind of slash."""
    return PureWindowsPath(path) if (path := path_in(result)) else None


def stem_for(result: ToolResultPart) -> str:
    """The stem of the result's side file, if it has one."""
    return path.stem if (path := named_by(result)) else result.call_id


def stem_of(file_name: str) -> str:
    """Outside the folders of results, files can share a stem, so the whole name is used."""
    path = PureWindowsPath(file_name)
    is_result = path.parent.name == _RESULTS_FOLDER or path.match(f"{RESUMED_FOLDER}/*/*")
    return path.stem if is_result else file_name


def digest_of(stem: str, naming: NameHasher) -> str:
    """What keeps a redacted side file out of later imports."""
    return naming.for_stream("side file", stem)
