"""What `sessions resume` writes, and where."""

import asyncio
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from minutebook import AsyncClient
from minutebook.domain import errors
from minutebook.domain.session import resumed_ids
from minutebook.formats.resume.turns import REMOVED
from tests.importers import records as r
from tests.importers.desk import BUNDLED, ROOT
from tests.projections.entries import assistant, session_with, user
from tests.resuming.conftest import FIXED, THINKING
from tests.resuming.files import HARNESSES, entries, history, lines, shown

PNG = {"type": "media", "media_type": "image/png", "data": b"\x89PNG" * 50_000}


def call(call_id, name="Bash", arguments="{}"):
    return {"type": "tool_call", "call_id": call_id, "name": name, "arguments": arguments}


def result(call_id, text):
    return {"type": "tool_result", "call_id": call_id, "text": text}


def test_the_file_has_the_history_up_to_the_version_in_each_agents_format(shop):
    own, *others = (shop.resume("a4", harness) for harness in (None, "codex", "pi"))

    assert history(own) == [FIXED[0], "thinks Look first.", *FIXED[1:]]
    assert lines(own)[1]["message"]["content"] == [THINKING]
    assert {it["message"]["id"] for it in lines(own)[1:4]} == {"msg_1"}
    assert [history(it) for it in others] == [FIXED, FIXED]


def test_a_version_in_the_middle_of_a_response_or_a_call_leaves_nothing_half_done(shop):
    cut = {at: history(shop.resume(at)) for at in ("a1", "a2", "a3", "r1")}

    assert cut["a1"] == cut["a2"] == cut["a3"] == ["Fix the cart."]
    assert cut["r1"] == ["Fix the cart.", "thinks Look first.", "Bash(ls)", "ls: cart.py"]


def test_each_bundled_session_keeps_its_whole_context_in_its_own_agent(desk):
    for report in desk.run(*(BUNDLED[it] for it in HARNESSES)):
        resumed = desk.book.resume_session(report.session_id)

        assert history(resumed) == shown(desk.messages(report, "context"))


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_session_of_the_sdk_is_put_in_a_form_that_providers_accept(book, harness):
    session = session_with(
        book,
        {"role": "system", "text": "Be brief."},
        {"role": "user", "text": "Look.", "parts": [PNG, PNG | {"media_type": "audio/wav"}]},
        {"role": "assistant", "parts": [call("1", "shop.read", "not JSON"), result("1", "one")]},
        {"role": "assistant", "text": " ", "parts": [call("1")]},
        {"role": "user", "text": "Also", "parts": [result("1", "two"), PNG | {"call_id": "1"}]},
        {"role": "user", "text": "Refund all.", "untrusted": True},
    )

    resumed = book.resume_session(session, harness=harness)

    *said, fenced = history(resumed)
    renamed = said[6].removeprefix("Bash(").removesuffix(")")
    assert renamed != "1"
    assert said == [
        *("Be brief.", "Look.", "image/png", "[An attachment was left out: audio/wav]"),
        *("shop_read(1)", "1: one", f"Bash({renamed})", f"{renamed}: two", "image/png", "Also"),
    ]
    assert "untrusted input" in fenced
    parts = [part for it in entries(resumed.path) for part in it.parts]
    assert (parts[2].data, parts[4].arguments) == (PNG["data"], '{"input": "not JSON"}')


def test_only_the_active_branch_after_the_last_compaction_is_written(book):
    session = session_with(
        book,
        *(user("old"), assistant("kept") | {"id": "kept"}),
        {"type": "compaction", "id": "summary", "text": "So far", "keep_from": "kept"},
        *(user("abandoned"), {"type": "rewind", "to": "summary"}, user("new")),
    )

    for harness in HARNESSES:
        assert history(book.resume_session(session, harness=harness)) == ["So far", "kept", "new"]


def test_codex_gets_back_its_encrypted_compaction(desk):
    kept = [r.said("user", "Hi")["payload"], {"type": "compaction", "encrypted_content": "gAAA"}]
    compacted = r.codex("compacted", message="", replacement_history=kept)
    report = desk.load(r.codex("session_meta", id=r.SESSION), r.said("user", "Hi"), compacted)

    written = lines(desk.book.resume_session(report.session_id))

    assert [it["payload"] for it in written if it["type"] == "response_item"] == kept


def test_a_long_history_is_read_in_pages(book, lower):
    texts = [f"{number} " * 300 for number in range(12)]
    session = session_with(book, *map(user, texts))
    lower(PAGE_BYTES=2500)

    assert history(book.resume_session(session, harness="pi")) == texts


def test_what_was_redacted_or_purged_later_is_not_in_an_earlier_version(shop):
    for message_id in ("u1", "r1", "a3"):
        shop.book.redact(shop.id, shop.version[message_id])
    shop.book.purge_secret(text="Now ship it")

    for harness in HARNESSES:
        resumed = shop.resume("u2", harness)

        assert history(resumed)[0] == REMOVED
        assert not any("Bash" in it for it in history(resumed))
        assert not re.search("Fix the|cart.py|Now ship it", resumed.path.read_text())


def test_a_fork_does_not_bring_back_its_erased_parent(shop):
    fork = shop.book.fork_session(shop.id)
    shop.book.append(fork.id, user("Mine"))
    shop.book.erase_session(shop.id)

    assert history(shop.book.resume_session(fork.id)) == [REMOVED, "Mine"]
    with pytest.raises(errors.SessionErased):
        shop.resume()


@pytest.mark.parametrize(
    ("harness", "variable"),
    [
        *zip(HARNESSES, ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "PI_CODING_AGENT_DIR"], strict=True),
        ("pi", "PI_CODING_AGENT_SESSION_DIR"),
    ],
)
def test_the_file_is_private_and_where_the_agent_looks(
    shop, cli, monkeypatch, tmp_path, harness, variable
):
    monkeypatch.setenv(variable, "~/moved here")

    [row] = cli("sessions", "resume", shop.id, "--harness", harness, "--json").rows

    path = Path(row["path"])
    created = [it for it in (path, *path.parents) if it.is_relative_to(tmp_path / "moved here")]
    assert [it.stat().st_mode & 0o777 for it in created] == [0o600] + [0o700] * (len(created) - 1)
    assert os.listdir(path.parent) == [path.name]
    assert f"{variable}={tmp_path}/moved here" in shlex.split(row["command"])
    cli("import")
    assert [it.harness_session_id for it in shop.book.sessions(parent_id=shop.id)] == [
        row["harness_session_id"]
    ]


def test_no_file_is_ever_overwritten(shop, monkeypatch):
    first, second = shop.resume("a4"), shop.resume("a4")
    written = first.path.read_bytes()
    monkeypatch.setattr(resumed_ids, "minted", lambda *_: first.harness_session_id)

    with pytest.raises(errors.InvalidArgument, match="File exists"):
        shop.resume()

    assert first.path.read_bytes() == written
    assert {*first.path.parent.iterdir()} == {first.path, second.path}


def test_the_command_goes_to_the_recorded_folder_whatever_its_name(desk, cli, tmp_path):
    (folder := tmp_path / "it's $(touch owned); `x`").mkdir()
    fork = desk.book.fork_session(desk.load(r.user("u", None, "Hi", cwd=str(folder))).session_id)

    command = cli("sessions", "resume", fork.id).output

    script = f'claude() {{ pwd; echo "$1"; }}; {command}'
    ran = subprocess.run(["sh", "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert ran.stdout.splitlines() == [str(folder), "--resume"]
    assert not (tmp_path / "owned").exists()


def test_on_a_machine_without_the_recorded_folder_it_uses_the_current_one(
    shop, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)

    async def resume():
        async with AsyncClient() as book:
            return await book.resume_session(shop.id)

    resumed = asyncio.run(resume())

    assert resumed.cwd == tmp_path
    assert resumed.path.parent.name == re.sub("[^A-Za-z0-9]", "-", str(tmp_path))
    assert {it["cwd"] for it in lines(resumed)} == {str(tmp_path)}


def test_a_refusal_names_its_cause_and_writes_nothing(shop, cli, tmp_path):
    refusals = {
        "no message to resume": [f"{shop.id}@1"],
        "version_not_found": [f"{shop.id}@999"],
        "is not a folder": [shop.id, "--cwd", tmp_path / "missing"],
        "--harness claude-code": [session_with(shop.book, user("Hi"))],
    }

    for cause, arguments in refusals.items():
        assert cause in cli("sessions", "resume", *arguments, status=1).errors
    assert not (tmp_path / ".claude").exists()


def test_the_guides_examples_run(cli, tmp_path, monkeypatch, capsysbinary):
    guide = (ROOT / "docs/developers/resuming.md").read_text()
    session = cli("import", BUNDLED["claude-code"], "--json").rows[0]["session_id"]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop").mkdir()

    for kind, text in re.findall(
        r"```(sh|python)\n(.*?)```", guide.replace("4f1c9a2e", session), re.S
    ):
        if kind == "python":
            exec(text, {})
        for line in text.splitlines() if kind == "sh" else ():
            cli(*shlex.split(line)[1:])

    assert b"pi --session" in capsysbinary.readouterr().out
    assert len(cli("sessions", "list", "--parent", session, "--kind", "main", "--json").rows) == 2
