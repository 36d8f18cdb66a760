"""Two workers that begin on one read model at the same moment."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from minutebook.host.settings import Settings
from minutebook.host.store import opened
from minutebook.projections.engine import checkpoints
from tests.processes import wait_until

WAITING = """
    SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'
"""


@pytest.mark.parametrize(("wanted", "locked"), [((), {0, 1, 2}), ((0, 2, 7), {0, 2})])
def test_a_lock_that_waited_for_lanes_to_be_added_takes_them_too(database_url, wanted, locked):
    with opened(Settings.load(database_url=database_url)) as store, ThreadPoolExecutor() as pool:
        tables = store.builders["usage"].tables

        def lock():
            with tables.write() as tx:
                return checkpoints.lock(tx, "postgres", wanted)

        with tables.write() as tx:
            _, marks = checkpoints.lock(tx, "postgres")
            checkpoints.divide(tx, 3, marks[0])
            late = pool.submit(lock)
            wait_until(lambda: store.log.database.rows(WAITING))

        count, marks = late.result()
        assert (count, set(marks)) == (3, locked)
