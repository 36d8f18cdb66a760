import pytest

from tools.fixtures.kept import every_store


@pytest.fixture(params=every_store(), ids=lambda it: "/".join(it.folder.parts[-2:]))
def kept(request, home, monkeypatch):
    """A copy of a store that some release wrote, as this test's own."""
    store = request.param
    store.unpack_home(home)
    if store.is_postgres:
        store.restore(url := request.getfixturevalue("database_url"))
        monkeypatch.setenv("MINUTEBOOK_DATABASE_URL", url)
    return store
