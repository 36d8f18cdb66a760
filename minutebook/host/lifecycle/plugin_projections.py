"""The projections of the plugins that are enabled."""

from collections.abc import Iterable

from minutebook.domain.errors import Misconfigured
from minutebook.host.lifecycle import plugins
from minutebook.host.settings import Settings
from minutebook.projections.engine.projection import Projection
from minutebook.projections.for_plugins.declaration import CustomProjection

# A projection's worker task takes the projection's name, so it must not clash with these.
_TASKS = (
    *("announcer", "checkpoints", "cleanups", "follower", "housekeeping", "keys", "ledger"),
    *("reaper", "reflection", "relay", "scheduler", "signer"),
)


def plugin_projections(settings: Settings, built_in: Iterable[Projection]) -> list[Projection]:
    taken = dict.fromkeys([*_TASKS, *(projection.name for projection in built_in)], "Minutebook")
    found = []
    for name, plugin in plugins.enabled(settings).items():
        declared: object = plugin.projections
        if not isinstance(declared, list | tuple) or not all(
            isinstance(each, CustomProjection) for each in declared
        ):
            raise Misconfigured(f"The projections of {name} must be a list of CustomProjection.")
        for each in plugin.projections:
            if each.name in taken or each.name.endswith(("_upkeep", "_wakeup")):
                raise Misconfigured(
                    f"The plugin {name} has a projection {each.name}, and "
                    f"{taken.get(each.name, 'Minutebook')} already uses that name."
                )
            taken[each.name] = f"the plugin {name}"
            found.append(each.projection())
    return found
