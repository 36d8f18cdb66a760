"""What Claude Code sends by OTLP with a collector's token is the organisation's record too."""

import json
from contextlib import ExitStack
from urllib.request import Request, urlopen

from tests.access.conftest import Tenant
from tests.api.calls import refused, texts
from tests.erasure.conftest import in_home
from tests.importers.desk import Desk
from tests.otlp.emitters import ANSWER, LINES, SESSION, claude_code_without_spans, claude_file
from tests.otlp.exports import signal_of
from tests.otlp.receiver import line, tokens
from tests.processes import wait_until

FROM_THE_FILE = [*LINES[:2], "tool: in full", LINES[3]]


def test_telemetry_joins_the_collected_file_whoever_sends_it_first(store, servers, tmp_path):
    server = servers(home=in_home())

    def send(book):
        headers = {"authorization": f"Bearer {book.issued.secret}"}
        headers["content-type"] = "application/json"
        for body in claude_code_without_spans():
            url = f"http://{server.http}/v1/{signal_of(body)}"
            urlopen(Request(url, json.dumps(body).encode(), headers)).close()

    with server.client() as operator, ExitStack() as exits:
        stories = {}
        after_file = ("file first", "hidden", "member last", "member last, hidden")
        for story in ("collector first", "member first", *after_file):
            tenant = Tenant(server.grpc, operator, exits)
            ada, laptop = tenant.client("ada"), tenant.client("ada", "collector")
            stories[story] = ada, laptop, tenant.client("aud", "auditor")
            if story in after_file:
                Desk(laptop, tmp_path).run(claude_file(tmp_path, 2))
            if story.endswith("hidden"):
                ada.delete_session(SESSION)
            send(ada if story.startswith("member") else laptop)

        for story, (ada, laptop, auditor) in stories.items():

            def rows(auditor=auditor):
                return list(auditor.sessions(owner="*"))

            def is_answered(auditor=auditor):
                return any(ANSWER in texts(auditor, it.id) for it in rows())

            wait_until(is_answered)
            if story == "collector first":
                with refused("permission_denied", reason="collected"):
                    ada.erase_session(SESSION)
            Desk(laptop, tmp_path).run(claude_file(tmp_path))

            [row] = [it for it in rows() if it.collected]
            assert len(rows()) == 1, story
            assert [line(it) for it in auditor.transcript(row.id)] == FROM_THE_FILE, story
            usage = list(auditor.usage(owner="*"))
            assert sum(it.output_tokens or 0 for it in usage) == 20, story
            assert sum(it.tool_calls for it in usage) == sum(it.runs for it in usage) == 1, story
            assert tokens(row) == (200, 2000, 0, 20), story
