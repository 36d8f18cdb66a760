"""The gRPC API, which `buf breaking` compares with a copy of `proto/` without its comments."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def outline(folder: Path) -> dict[str, str]:
    """Each `.proto` file's text without comments or blank lines, by its path in the folder."""
    return {
        path.relative_to(folder).as_posix(): "".join(
            line
            for line in path.read_text().splitlines(keepends=True)
            if line.strip() and not line.lstrip().startswith("//")
        )
        for path in sorted(folder.rglob("*.proto"))
    }


def breaks(baseline: Path, project: Path) -> list[str]:
    """The breaking changes. `project` is the folder that holds `buf.yaml` and `proto/`."""
    buf = Path(sys.executable).with_name("buf")
    with tempfile.TemporaryDirectory() as scratch:
        # Copy the baseline out of the project, or buf would treat it as part of the workspace.
        against = shutil.copytree(baseline, Path(scratch, "proto"))
        command = [str(buf), "breaking", "--against", str(against), "--error-format", "json"]
        ran = subprocess.run(command, cwd=project, capture_output=True, text=True)
    found = [json.loads(line) for line in ran.stdout.splitlines()]
    if ran.returncode and not found:
        raise RuntimeError(f"buf breaking failed: {ran.stderr}")
    return [f"{it.get('path', 'proto')}: {it['message']}" for it in found]
