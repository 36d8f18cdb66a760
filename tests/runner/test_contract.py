import json

import pytest

from tests.runner.contract import Contract
from tests.runner.rig import AGENT


class TestOurOwnAgent(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls):
        return {"command": AGENT}

    @pytest.fixture
    def sent(self, rig):
        """The agent has no model, and keeps each prompt in a file."""

        def turns(session_id):
            [file] = rig.folder.rglob(rig.book.get_session(session_id).harness_session_id)
            return json.loads(file.read_text())

        return turns
