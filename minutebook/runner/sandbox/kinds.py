"""The sandboxes that a runner can use, and the command that starts a program in each."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from minutebook.runner.sandbox.policy import Policy, Protected, Rules, Uncontainable
from minutebook.runner.settings import SandboxChoice

_LAUNCHER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py"))]
# Search a fixed PATH, because the runner's own may include a folder that an agent can write.
_SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
_TRIAL_SECONDS = 60
_REASON_CHARS = 80
_SEATBELT = """
(version 1)
(deny default)
(deny process-info*)
(allow process-fork process-exec file-read-metadata ipc-posix-sem system-socket sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow signal process-info* (target same-sandbox))
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.trustd.agent"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"""
_SEATBELT_RULES = {
    "list": "(allow file-read* (literal {}))",
    "read": "(allow file-read* file-map-executable (subpath {}))",
    "write": "(allow file-read* file-write* file-map-executable (subpath {}))",
}
_working: set[str] = set()


def choose(wanted: SandboxChoice) -> SandboxChoice:
    """Return the first wanted sandbox that works, or raise `Uncontainable`. This call blocks."""
    usual: list[SandboxChoice] = (
        ["seatbelt"] if sys.platform == "darwin" else ["bubblewrap", "landlock"]
    )
    reasons = []
    for kind in usual if wanted == "auto" else [wanted]:
        if kind == "none" or kind in _working or not (reason := _why_unusable(kind)):
            _working.add(kind)
            return kind
        reasons.append(f"{kind}: {reason.removeprefix(f'{kind}: ')[:_REASON_CHARS]}")
    raise Uncontainable(
        'No sandbox works here. To run agents uncontained, set sandbox = "none" '
        f"(MINUTEBOOK_SANDBOX). {'; '.join(reasons)}"
    )


def contained(kind: SandboxChoice, policy: Policy, command: Sequence[str]) -> list[str]:
    """Wrap `command` so that it runs in the sandbox, in the same working directory."""
    if kind == "none":
        return list(command)
    rules = policy.rules(nests=kind == "bubblewrap")
    start = {"bubblewrap": _bubblewrap, "landlock": _landlock, "seatbelt": _seatbelt}[kind]
    return [*start(rules), "--", *command]


def _why_unusable(kind: SandboxChoice) -> str | None:
    """Test the sandbox by running it: a container or security module may block kernel features."""
    try:
        command = contained(kind, Policy(Protected()), ["/usr/bin/env"])
        ran = subprocess.run(
            command, env={}, cwd="/", input=b"", capture_output=True, timeout=_TRIAL_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired, Uncontainable) as error:
        return str(error)
    said = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return said or f"it exits with {ran.returncode}" if ran.returncode else None


def _bubblewrap(rules: Rules) -> list[str]:
    if not (program := shutil.which("bwrap", path=_SYSTEM_PATH)):
        raise Uncontainable("it is not installed")
    words = [*_LAUNCHER, "bubblewrap", program, "--unshare-pid", "--unshare-ipc"]
    words += ["--cap-drop", "ALL", "--tmpfs", "/tmp"]
    empty = []
    for path, access in sorted(rules.paths.items()):
        if access in ("read", "write"):
            words += ["--bind-fd" if access == "write" else "--ro-bind-fd", str(path), str(path)]
        else:
            words += ["--tmpfs", str(path)]
            empty.append(str(path))
    for link, target in rules.links.items():
        if rules.access(link.parent) in ("hidden", "list"):
            words += ["--symlink", target, str(link)]
    words += ["--dev", "/dev", "--proc", "/proc"]
    if os.geteuid() == 0:
        # Root can write /proc/sys without any capability, so mount it read-only. Root needs
        # CAP_SETFCAP to create a user namespace, as an agent does for a nested sandbox.
        words += ["--ro-bind", "/proc/sys", "/proc/sys", "--cap-add", "CAP_SETFCAP"]
    return [*words, *(word for path in (*empty, "/") for word in ("--remount-ro", path))]


def _landlock(rules: Rules) -> list[str]:
    allowed = [f"{access}:{path}" for path, access in rules.paths.items() if access != "hidden"]
    return [*_LAUNCHER, "landlock", *allowed]


def _seatbelt(rules: Rules) -> list[str]:
    """Build the `sandbox-exec` command. Paths are parameters, so none can inject profile rules."""
    profile, parameters = [_SEATBELT], []
    for number, (path, access) in enumerate(rules.paths.items()):
        if access != "hidden":
            profile.append(_SEATBELT_RULES[access].format(f'(param "P{number}")'))
            parameters.append(f"-DP{number}={path}")
    return ["/usr/bin/sandbox-exec", "-p", "\n".join(profile), *parameters]
