"""Other people's agents, clients and servers. `python -m tests.interop.peers` installs them."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from tests.services import unavailable

HERE = Path(__file__).parent
FOLDER = HERE / ".peers"
_MACHINE = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
_OPENCODE = f"opencode-{sys.platform}-{_MACHINE}"
_CLAUDE_CODE = f"@anthropic-ai/claude-code-{sys.platform}-{_MACHINE}"
_OPENSSH = ("ssh-agent", "ssh-add", "ssh-keygen")  # litewitness keeps its key in an agent.
PROGRAMS = {
    "opencode": FOLDER / "node_modules" / _OPENCODE / "bin/opencode",
    "acpx": FOLDER / "node_modules/.bin/acpx",
    "fast-agent": FOLDER / "fast-agent/bin/fast-agent",
    "claude-code": FOLDER / "node_modules" / _CLAUDE_CODE / "claude",
    "codex": FOLDER / "node_modules/.bin/codex",
    "pi": FOLDER / "node_modules/.bin/pi",
    "opentelemetry-python": FOLDER / "opentelemetry/bin/python",
    "opentelemetry-js": FOLDER / "node_modules/@opentelemetry",
    "litewitness": FOLDER / "bin/litewitness",
    "witnessctl": FOLDER / "bin/witnessctl",
    "timestamp-server": FOLDER / "bin/loopback-timestamp-server",
    "minio": FOLDER / "minio/bin/minio",
    "go": Path(shutil.which("go") or FOLDER / "go/bin/go"),
    **{it: Path(shutil.which(it) or FOLDER / "openssh/bin" / it) for it in _OPENSSH},
}
_FROM_CONDA_FORGE = {
    "minio": ("minio", "minio-server"),
    "go": ("go", "go-nocgo"),
    "ssh-agent": ("openssh", "openssh"),
}
_FROM_GO = {
    "litewitness": "filippo.io/torchwood/cmd/litewitness@v0.6.1",
    "witnessctl": "filippo.io/torchwood/cmd/witnessctl@v0.6.1",
}
_TIMESTAMP_AUTHORITY = "github.com/sigstore/timestamp-authority/v2@v2.1.3"
# Each of these would reach beyond loopback, or read the user's own files.
_OPENCODE_WITHOUT = (
    "AUTOUPDATE",
    "MODELS_FETCH",
    "DEFAULT_PLUGINS",
    "LSP_DOWNLOAD",
    "CLAUDE_CODE",
    "EXTERNAL_SKILLS",
    "PROJECT_CONFIG",
)


def program(name):
    if not PROGRAMS[name].exists():
        unavailable(f"{name} is not installed; run: .venv/bin/python -m tests.interop.peers")
    return str(PROGRAMS[name])


def opencode(folder, model_url):
    """Its `[harnesses.NAME]` table."""
    model = {"tool_call": True, "limit": {"context": 100_000, "output": 4000}}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{model_url}/v1"}}
    config = {
        **dict.fromkeys(["autoupdate", "snapshot", "lsp", "formatter"], False),
        "share": "disabled",
        "enabled_providers": ["mock"],
        "model": "mock/m",
        "small_model": "mock/m",
        "permission": {"bash": "ask", "edit": "ask", "webfetch": "deny"},
        "provider": {"mock": provider | {"models": {"m": model, "other": model}}},
    }
    (folder / "opencode.json").write_text(json.dumps(config))
    env = {f"OPENCODE_DISABLE_{name}": "1" for name in _OPENCODE_WITHOUT}
    env |= {"OPENCODE_CONFIG": str(folder / "opencode.json"), "OPENCODE_PURE": "1"}
    return {
        "command": [program("opencode"), "acp", "--hostname", "127.0.0.1"],
        "set_env": env | {"npm_config_registry": model_url},
        "compact": True,
    }


def fast_agent(folder, model_url):
    """Its `[harnesses.NAME]` table. Its one tool comes from `touch_server`."""
    config = {"generic": {"base_url": f"{model_url}/v1", "api_key": "none"}}
    (folder / "fast-agent.yaml").write_text(json.dumps(config))
    serving = ["--no-update-check", "serve", "--transport", "acp", "--model", "generic.m"]
    return {
        "command": [program("fast-agent"), *serving, "--config-path", folder / "fast-agent.yaml"],
        "set_env": {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring"},
        "mcp_servers": ["files"],
    }


def touch_server():
    return {"command": [sys.executable, "-I", HERE / "touch_server.py"]}


def run(*command, **options):
    subprocess.run(command, check=True, **options)


def install_servers():
    for name, (folder, package) in _FROM_CONDA_FORGE.items():
        if not PROGRAMS[name].exists():
            if not shutil.which("micromamba"):
                sys.exit(f"{name} comes from conda-forge: install micromamba to fetch it.")
            run("micromamba", "create", "-yq", "-p", FOLDER / folder, "-c", "conda-forge", package)
    for name, package in _FROM_GO.items():
        if not PROGRAMS[name].exists():
            run(PROGRAMS["go"], "install", package, env=os.environ | {"GOBIN": str(FOLDER / "bin")})
    if not (built := PROGRAMS["timestamp-server"]).exists():
        # Building inside Sigstore's module gives our few lines the dependencies that it has pinned.
        download = [PROGRAMS["go"], "mod", "download", "-json", _TIMESTAMP_AUTHORITY]
        module = json.loads(subprocess.check_output(download))["Dir"]
        run(PROGRAMS["go"], "build", "-C", module, "-o", built, HERE / "timestamp_server/main.go")


def install():
    packages = [f"{_OPENCODE}@1.19.6", "acpx@0.1.15", f"{_CLAUDE_CODE}@2.1.358"]
    packages += [
        f"@opentelemetry/exporter-trace-otlp-{it}@0.223.3" for it in ("http", "proto", "grpc")
    ]
    packages += ["@openai/codex@0.169.0", "@mariozechner/pi-coding-agent@0.73.1"]
    packages.append("@opentelemetry/sdk-trace-node@2.12.2")
    run("npm", "install", "--silent", "--ignore-scripts", "--prefix", FOLDER, *packages)
    run(sys.executable, "-m", "venv", FOLDER / "opentelemetry")
    pip = [PROGRAMS["opentelemetry-python"], "-m", "pip", "install", "-q"]
    run(*pip, "--root-user-action=ignore", "-r", HERE / "opentelemetry.txt")
    venv = FOLDER / "fast-agent"
    if venv.exists():
        pass
    elif sys.version_info >= (3, 12):
        run(sys.executable, "-m", "venv", venv)
    elif shutil.which("micromamba"):
        run("micromamba", "create", "-yq", "-p", venv, "-c", "conda-forge", "python=3.12", "pip")
    else:
        sys.exit("fast-agent needs Python 3.12: use that, or install micromamba to fetch it.")
    run(
        venv / "bin/python",
        "-m",
        "pip",
        "install",
        "-q",
        "--root-user-action=ignore",
        "-r",
        HERE / "fast-agent.txt",
    )


if __name__ == "__main__":
    install()
    install_servers()
