"""Writes the files that derive from the code. With `--check`, fails if one is out of date.

With or without it, an incompatible change to a published schema fails and nothing is written.
"""

import json
import subprocess
import sys
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from minutebook.domain.catalogue import EVENT_TYPES
from tools import compatibility, schemas

ROOT = Path(__file__).parent.parent
SCHEMAS = "docs/schemas"
DESCRIPTORS = "minutebook/wire/descriptors.binpb"
BASELINE = "tools/schema_baseline.txt"


def compile_protos() -> bytes:
    """Of the source info it keeps our own comments, for the OpenAPI document and the reference."""
    buf = Path(sys.executable).with_name("buf")
    command = [str(buf), "build", "--as-file-descriptor-set", "--output", "-"]
    built = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    compiled = FileDescriptorSet.FromString(built)
    for file in compiled.file:
        places = list(file.source_code_info.location) if file.package == "minutebook.v1" else []
        file.ClearField("source_code_info")
        for place in (it for it in places if it.leading_comments):
            file.source_code_info.location.add(
                path=place.path, span=[0, 0, 0], leading_comments=place.leading_comments
            )
    return compiled.SerializeToString(deterministic=True)


def pages() -> dict[str, bytes]:
    from tools import reference  # It loads the compiled protos, so those are written first.

    texts = {
        "docs/reference/api.md": reference.api(),
        "docs/reference/http.md": reference.http(),
        "docs/reference/client.md": reference.client(),
        "docs/reference/cli.md": reference.cli(),
        "docs/reference/errors.md": reference.errors(),
        "docs/reference/events.md": reference.events(),
        "docs/reference/limits.md": reference.limits(),
        "docs/reference/settings.md": reference.settings(),
    }
    return {name: text.encode() for name, text in texts.items()}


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


def update(files: dict[str, bytes]) -> bool:
    """Whether any was out of date."""
    stale = {
        ROOT / name: data
        for name, data in files.items()
        if not (ROOT / name).exists() or (ROOT / name).read_bytes() != data
    }
    for path, data in stale.items():
        if "--check" in sys.argv:
            print(f"{path.relative_to(ROOT)} is out of date; run 'make generate'")
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    return bool(stale)


def main() -> int:
    stale = update(schema_files() | {DESCRIPTORS: compile_protos()})
    stale |= update(pages())
    return 1 if stale and "--check" in sys.argv else 0


if __name__ == "__main__":
    sys.exit(main())
