"""Collects the services and methods that the other modules of this package declare."""

from importlib import import_module
from pkgutil import iter_modules

import minutebook.api
from minutebook.api.declarations import ApiService, Method

API_MAJOR = 1

_MODULES = [it.name for it in iter_modules(minutebook.api.__path__, "minutebook.api.")]
_DECLARED = [
    declared
    for module in _MODULES
    if module != __name__
    for declared in vars(import_module(module)).values()
    if isinstance(declared, ApiService | Method)
]
SERVICES = list(dict.fromkeys(it for it in _DECLARED if isinstance(it, ApiService)))
for _service in SERVICES:
    # Several modules may add to one service, and their order must not depend on who imports first.
    _service.methods.sort(key=_DECLARED.index)
METHODS = [method for service in SERVICES for method in service.methods]
UNARY = [method for method in METHODS if not method.streams_replies]
