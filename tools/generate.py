"""Writes the files that derive from the code. With `--check`, fails if one is out of date."""

import json
import subprocess
import sys
from pathlib import Path

from minutebook.domain.catalogue import EVENT_TYPES
from tools import reference

ROOT = Path(__file__).parent.parent
SCHEMAS = "docs/schemas"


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
    for name, facts in EVENT_TYPES.items():
        for part, model in (("facts", facts), ("content", facts.content_model)):
            schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
            # Readers must tolerate a field that a later release adds.
            text = json.dumps(schema | model.model_json_schema(), indent=1)
            text = text.replace('"additionalProperties": false', '"additionalProperties": true')
            texts[f"{SCHEMAS}/{name}.v{facts.schema_version}.{part}.json"] = text + "\n"
    files = {name: text.encode() for name, text in texts.items()}
    return files | {"minutebook/wire/descriptors.binpb": compile_protos("--exclude-source-info")}


def main() -> int:
    stale = {
        ROOT / name: data
        for name, data in generated().items()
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
