"""The outside auditor's guide, and the Go verifier, on bundles that litewitness has cosigned."""

import json
import lzma
import os
import re
import shlex
import shutil
import subprocess
from base64 import b64decode, b64encode
from contextlib import ExitStack
from pathlib import Path

import pytest

from minutebook import Client
from minutebook.store.proofs import attestations
from tests.audit.conftest import LARGE
from tests.audit.test_bundles import RELEASED, TAMPERING, lines_of, save
from tests.audit.test_whole_bundles import family_of, forgeries
from tests.compatibility.conftest import kept, of_the_first_release  # noqa: F401
from tests.interop.anchor_servers import timestamp_server  # noqa: F401
from tests.interop.litewitness import Litewitness
from tests.interop.peers import program
from tests.projections.entries import session_with, user

pytestmark = pytest.mark.interop
ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/auditors/outside-auditor.md").read_text()


@pytest.fixture(scope="module")
def go_environment():
    """Go's own caches and proxy, which it would not find from a test's scratch HOME."""
    asked = [program("go"), "env", "-json", "GOCACHE", "GOMODCACHE", "GOPROXY", "GOSUMDB"]
    path = f"{Path(program('go')).parent}{os.pathsep}{os.environ['PATH']}"
    return json.loads(subprocess.check_output(asked)) | {"PATH": path}


@pytest.fixture(scope="module")
def go(go_environment, tmp_path_factory):
    """Runs the verifier in the current folder, and returns its exit status and what it printed."""
    built = tmp_path_factory.mktemp("go") / "go_verifier"
    build = [program("go"), "build", "-buildvcs=false", "-o", built, "."]
    subprocess.run(build, cwd=ROOT / "examples/go_verifier", env=go_environment, check=True)

    def verify(bundle, key="log.pub", policy="witnesses.policy"):
        options = ["-key", key, *(["-policy", policy] if policy else [])]
        ran = subprocess.run([built, *options, bundle], capture_output=True, text=True)
        assert (ran.returncode, bool(ran.stdout)) in ((0, True), (1, False)), ran.stderr
        return ran.returncode == 0, ran.stdout + ran.stderr

    return verify


@pytest.fixture
def witnesses(cli, tmp_path, monkeypatch):
    """Two real witnesses that know the log. The auditor's policy is the guide's."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as exits:
        started = [exits.enter_context(Litewitness(name)) for name in ("audit", "legal")]
        [policy] = re.findall(r"```text\n(.*?)```", GUIDE, re.DOTALL)
        own, servers = policy, policy
        for name, it in zip(("AUDIT_KEY", "LEGAL_KEY"), started, strict=True):
            own, servers = own.replace(name, it.key), servers.replace(name, f"{it.key} {it.url}")
        Path("witnesses.policy").write_text(own)
        Path("server.policy").write_text(servers)
        monkeypatch.setenv("MINUTEBOOK_WITNESS_POLICY_FILE", str(tmp_path / "server.policy"))
        tell(cli, started)
        Path("log.pub").write_text(cli("audit", "key").output)
        yield started


def tell(cli, witnesses, first=0):
    [told] = cli("audit", "witnesses", "--json").rows
    for witness in witnesses:
        witness.tell(told["commands"][first:])
    return told["public_key"]


def exported(session, **options):
    (path := Path("exported.bundle")).unlink(missing_ok=True)
    with Client() as book:
        assert book.export_bundle(session, path, **options).missing_anchors == [], book.anchors()
    return path


def changed(path, change):
    change(lines := lines_of(path))
    save(Path("changed.bundle"), lines)
    return "changed.bundle"


def with_note(change):
    return lambda lines: lines[0]["bundle"].update(
        checkpoint=change(lines[0]["bundle"]["checkpoint"])
    )


def spoiling(name):
    """Flips a bit near the end of a signature line."""

    def spoil(found):
        data = bytearray(b64decode(found[2]))
        data[-12] ^= 1
        return found[1] + b64encode(data).decode()

    return with_note(lambda note: re.sub(rf"(— {name} )(\S+)", spoil, note))


def test_the_guide_leads_to_a_verdict(
    timestamp_server,  # noqa: F811
    witnesses,
    cli,
    go_environment,
    monkeypatch,
):
    with Client() as book:
        family = family_of(book)
    shutil.copy(timestamp_server.roots, "tsa-roots.pem")
    shutil.copytree(ROOT / "examples/go_verifier", "minutebook/examples/go_verifier")
    organisations, *auditors = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)

    def run(line):
        command, _, saved = line.replace("SESSION", family.root).partition(" > ")
        if not command.startswith("minutebook "):
            return subprocess.check_output(["sh", "-c", command], env=go_environment, text=True)
        printed = cli(*shlex.split(command)[1:]).output
        return Path(saved).write_text(printed) if saved else printed

    list(map(run, organisations.splitlines()))
    for name in [it for it in os.environ if it.startswith("MINUTEBOOK_")]:
        monkeypatch.delenv(name)
    verdict, _, _, second_opinion = map(run, "".join(auditors).splitlines())

    promised = re.findall(r"^\| `([^`]+)` \|", GUIDE.partition("## 4.")[2], re.MULTILINE)[:4]
    assert [it for it in promised if it not in verdict] == []
    assert ("3 subagents" in verdict, "The weasel" in Path("case.html").read_text()) == (True, True)
    assert "2 of your witnesses" in second_opinion
    assert all(it in second_opinion for it in family)


def test_go_accepts_what_is_genuine_and_refuses_every_change(witnesses, go):
    with Client() as book:
        parent = session_with(book, user(LARGE), *(user(f"Message {n}") for n in range(5)))
        fork, family = book.fork_session(parent, at_version=5).id, family_of(book)

    path = exported(fork)
    assert go(path)[0]
    assert [how for how, change in TAMPERING.items() if go(changed(path, change))[0]] == []
    genuine = path.read_text()
    for disguised in (r'"content":"e30=","Content":"', r'"content":"e30=","\u0043ontent":"'):
        Path("disguised").write_text(genuine.replace('"content":"', disguised))
        assert not go("disguised")[0]
    path.write_bytes(genuine.replace("\n", "\r\n").encode("utf-8-sig"))
    assert go(path)[0]

    earlier = lines_of(exported(family.root, at_version=3))[1]
    assert "1 later ones left out" in go(path)[1]
    with Client() as book:
        assert family.child in go(exported(book.fork_session(family.root).id))[1]
    assert go(exported(family.root))[0]
    assert [why for change, why in forgeries(family, earlier) if go(changed(path, change))[0]] == []

    without_one = with_note(lambda note: re.sub("— witness.example/legal .*\n", "", note))
    twice = with_note(lambda note: note + re.search("— witness.example/audit .*\n", note)[0])
    for change, problem in [
        (without_one, "lacks a quorum"),
        (lambda lines: (without_one(lines), twice(lines)), "lacks a quorum"),
        (spoiling("witness.example/audit"), "cosignature of audit is false"),
        (spoiling("minutebook/[0-9a-f]+"), "not signed by the log's key"),
    ]:
        assert problem in go(changed(path, change))[1]
    Path("any.policy").write_text(Path("witnesses.policy").read_text().replace(" all ", " 1 "))
    assert go(changed(path, without_one), policy="any.policy")[0]
    assert "not signed by the log's key" in go(path, key=RELEASED / "format-1.pub")[1]

    with Client() as book:
        book.redact(family.root, 2)
        book.erase_session(family.sibling)
        book.delete_session(family.grandchild)
    _, said = go(exported(family.root, withhold=[f"{family.child}@2"]))
    assert re.search(r"1 redacted.*1 withheld.*erased: true.*left out \(deleted\)", said, re.DOTALL)


def test_go_follows_handovers_and_counts_no_cosignature_of_a_new_origin(witnesses, cli, go, home):
    with Client() as book:
        session = session_with(book, user("Refund"))
    for _ in range(2):
        cli("audit", "rotate-key", "--yes")
    tell(cli, witnesses, first=1)

    assert go(path := exported(session))[0]
    Path("all.pub").write_text(cli("audit", "key", "--all").output, newline="\r\n")
    assert go(path, key="all.pub")[0]
    assert "not signed by both" in go(changed(path, spoiling("minutebook/handover")))[1]
    unexplained = with_note(lambda note: re.sub("— minutebook/handover .*\n", "", note, count=1))
    assert "not signed by the log's key" in go(changed(path, unexplained))[1]

    cli("store", "backup", "backup")
    shutil.rmtree(home / "views")
    for file in home.glob("log.db*"):
        file.unlink()
    cli("store", "restore", "backup")
    Path("restored.pub").write_text(tell(cli, witnesses))

    assert "is not the name of your key" in go(exported(session))[1]
    assert (go(path, key="restored.pub")[0], go(path, policy=None)[0]) == (True, True)


@of_the_first_release
def test_go_verifies_attested_content_and_refuses_format_1(kept, go, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(attestations, "BLOCK_VERSIONS", 4)
    monkeypatch.chdir(tmp_path)
    shutil.copy(kept.public_key, "log.pub")
    with Client() as book:
        path = exported(book.get_session(key="refund").id)
    Path("old").write_bytes(lzma.decompress((RELEASED / "format-1.bundle.xz").read_bytes()))

    assert "only by a later attestation" in go(path, policy=None)[1]
    assert "not what was recorded" in go(changed(path, lambda it: it.pop(3)), policy=None)[1]
    assert "not a bundle of format 2" in go("old", RELEASED / "format-1.pub", None)[1]
