"""What the fork server does once, so that no command that it starts has to."""

import gc
import logging
from importlib import import_module

from minutebook.domain.values import Model

for name in ("cli.main", "host.serve", "client.blocking", "store.database.postgres"):
    import_module(f"minutebook.{name}")
import_module("detect_secrets")
logging.captureWarnings(False)  # That import turns it on.
for model in (models := Model.__subclasses__()):
    models += model.__subclasses__()
    model.model_rebuild()  # Otherwise each process builds a validator on its first use.
gc.freeze()
