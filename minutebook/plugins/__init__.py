"""Everything that a plugin needs to import."""

from minutebook.host.components import Capability, Component
from minutebook.host.inside import CLIENT
from minutebook.host.plugins import Plugin
from minutebook.host.scope import Scope
from minutebook.runner.settings import HarnessSettings

__all__ = ["CLIENT", "Capability", "Component", "HarnessSettings", "Plugin", "Scope"]
