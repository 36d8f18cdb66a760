"""The `minutebook` command, one module a command group."""
