import pytest

from tests.importers.desk import Desk


@pytest.fixture
def desk(book, tmp_path):
    return Desk(book, tmp_path / "files")
