from tests.memory.conftest import cli, office, store  # noqa: F401
