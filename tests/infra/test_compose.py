"""The parts of the compose set-up that run without a Docker engine."""

import re
import shutil
import stat
import subprocess
from pathlib import Path

INFRA = Path(__file__).parents[2] / "infra"


def test_secrets_are_random_private_and_never_replaced(tmp_path):
    shutil.copytree(INFRA / "compose", tmp_path / "compose")
    files = [tmp_path / name for name in (".env", "secrets/master.key", "secrets/token")]
    files.append(tmp_path / "secrets/signing.key")

    def make_secrets():
        subprocess.run([tmp_path / "compose" / "make-secrets"], check=True)
        return [file.read_text() for file in files]

    passwords, key, token, signing_key = made = make_secrets()

    assert re.fullmatch("[0-9a-f]{64}", key)
    assert len({key, token, signing_key, *re.findall("=([0-9a-f]{64})\n", passwords)}) == 5
    assert stat.S_IMODE((tmp_path / ".env").stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "secrets").stat().st_mode) == 0o700
    assert make_secrets() == made
    needed = re.findall(r"\$\{(\w+)", (INFRA / "compose.yaml").read_text())
    assert set(needed) == set(re.findall(r"(\w+)=", passwords))
