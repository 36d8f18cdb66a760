import pytest

from tests.runner.contract import Contract
from tests.runner.rig import AGENT


class TestOurOwnAgent(Contract):
    @pytest.fixture(scope="class")
    def harness(self):
        return {"command": AGENT}
