"""The one path that every call takes, whatever its transport: authorise, handle and audit."""
