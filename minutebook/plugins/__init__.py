"""Everything that a plugin needs to import."""

from minutebook.host.plugins import Plugin
from minutebook.runner.settings import HarnessSettings

__all__ = ["HarnessSettings", "Plugin"]
