"""The `minutebook` command, with one module or folder for each group of commands."""
