"""Writes the files that derive from the code. With `--check`, fails if one is out of date.

With or without it, an incompatible change to a published schema fails and nothing is written.
"""

import json
import subprocess
import sys
from pathlib import Path

from minutebook.domain.catalogue import EVENT_TYPES
from tools import compatibility, reference, schemas

ROOT = Path(__file__).parent.parent
SCHEMAS = "docs/schemas"
BASELINE = "tools/schema_baseline.txt"


def compile_protos(*options: str) -> bytes:
    buf = Path(sys.executable).with_name("buf")
    command = [str(buf), "build", "--as-file-descriptor-set", "--output", "-", *options]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout


def generated() -> dict[str, bytes]:
    texts = {
        "docs/reference/api.md": reference.api(compile_protos("--exclude-imports")),
        "docs/reference/client.md": reference.client(),
        "docs/reference/cli.md": reference.cli(),
        "docs/reference/errors.md": reference.errors(),
        "docs/reference/events.md": reference.events(),
        "docs/reference/limits.md": reference.limits(),
        "docs/reference/settings.md": reference.settings(),
    }
    files = {name: text.encode() for name, text in texts.items()}
    return files | {"minutebook/wire/descriptors.binpb": compile_protos("--exclude-source-info")}


def schema_files() -> dict[str, bytes]:
    """Exits if a schema breaks a promise in the baseline."""
    if not (ROOT / BASELINE).exists():
        sys.exit(f"{BASELINE} is missing; restore it from version control.")
    current = schemas.schemas(EVENT_TYPES)
    on_disk = {path.stem: json.loads(path.read_bytes()) for path in (ROOT / SCHEMAS).glob("*.json")}
    promised = compatibility.promises(current, on_disk)
    if broken := compatibility.breaks(compatibility.loads((ROOT / BASELINE).read_text()), promised):
        advice = "Undo this, or raise the event's schema_version and add an upcast."
        sys.exit("\n".join([*broken, advice]))
    texts = {f"{SCHEMAS}/{n}.json": json.dumps(it, indent=1) + "\n" for n, it in current.items()}
    texts[BASELINE] = compatibility.dumps(promised)
    return {name: text.encode() for name, text in texts.items()}


def main() -> int:
    stale = {
        ROOT / name: data
        for name, data in (schema_files() | generated()).items()
        if not (ROOT / name).exists() or (ROOT / name).read_bytes() != data
    }
    for path, data in stale.items():
        if "--check" in sys.argv:
            print(f"{path.relative_to(ROOT)} is out of date; run 'make generate'")
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    return 1 if stale and "--check" in sys.argv else 0


if __name__ == "__main__":
    sys.exit(main())
