"""How `--dist loadfile` deals the tests out."""

import re

from xdist.scheduler import LoadFileScheduling

# These share servers across files, one set for each store. Dealt by file, they would be started
# again for every file.
_SHARING = re.compile(r"(tests/(?:access|runs))/.*?::.*\[.*?(sqlite|postgres)")


class _BySharedServers(LoadFileScheduling):
    def _split_scope(self, nodeid):
        if sharing := _SHARING.match(nodeid):
            return " on ".join(sharing.groups())
        return super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return _BySharedServers(config, log) if config.getvalue("dist") == "loadfile" else None
