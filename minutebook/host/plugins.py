"""What a plugin is, and finding those that the configuration enables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points

from minutebook.domain.errors import MinutebookError, Misconfigured
from minutebook.host.settings import Settings
from minutebook.projections.projection import Projection
from minutebook.runner.settings import HarnessSettings

GROUP = "minutebook.plugins"


@dataclass(frozen=True)
class Plugin:
    """An entry point is a function from its `[plugins.NAME]` table to one of these.

    It only constructs: every command calls it, and so does every reload.
    """

    version: str

    projections: Sequence[Projection] = ()

    harnesses: Mapping[str, HarnessSettings] = field(default_factory=dict)


def enabled(settings: Settings) -> dict[str, Plugin]:
    """Nothing is imported that the configuration does not name."""
    installed = entry_points(group=GROUP) if settings.plugins else None
    found = {}
    for name, options in settings.plugins.items():
        if not installed or name not in installed.names:
            have = ", ".join(sorted(installed.names if installed else ())) or "none"
            raise Misconfigured(f"The plugin {name} is not installed. Installed are: {have}.")
        try:
            found[name] = installed[name].load()(dict(options))
        except MinutebookError:
            raise
        except Exception as error:
            # Its message may quote an option, which may be a secret.
            raise Misconfigured(
                f"The plugin {name} failed to load, with {type(error).__name__}."
            ) from error
        if not isinstance(found[name], Plugin):
            raise Misconfigured(f"The entry point of {name} does not return a Plugin.")
    return found
