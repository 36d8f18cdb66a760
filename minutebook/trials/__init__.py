"""`minutebook test`: runs cases against agents, on a runner in this process.

`suite` runs the tries side by side, and `one_try` is a single one. `checkouts` finds a case's
revision, and `results` and `junit` report what came out. `suite_folder` lets a later test clean
up after a killed one, and `uploads` takes a member's tries to their server.
"""
