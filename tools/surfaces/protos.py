"""The gRPC API, which `buf breaking` holds against a copy of `proto/` without its comments."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def outline(folder: Path) -> dict[str, str]:
    """Each file by its path in the folder. Rewording a comment leaves it as it was."""
    return {
        path.relative_to(folder).as_posix(): "".join(
            line
            for line in path.read_text().splitlines(keepends=True)
            if line.strip() and not line.lstrip().startswith("//")
        )
        for path in sorted(folder.rglob("*.proto"))
    }


def breaks(baseline: Path, project: Path) -> list[str]:
    """`project` has `buf.yaml`, with the rules, and `proto/`."""
    buf = Path(sys.executable).with_name("buf")
    with tempfile.TemporaryDirectory() as scratch:
        # Inside the project, buf would take the baseline for a stray part of its workspace.
        against = shutil.copytree(baseline, Path(scratch, "proto"))
        command = [str(buf), "breaking", "--against", str(against), "--error-format", "json"]
        ran = subprocess.run(command, cwd=project, capture_output=True, text=True)
    found = [json.loads(line) for line in ran.stdout.splitlines()]
    if ran.returncode and not found:
        raise RuntimeError(f"buf breaking failed: {ran.stderr}")
    return [f"{it.get('path', 'proto')}: {it['message']}" for it in found]
