"""Work on a whole store: restoring, recovering, rotating keys and purging erased content."""
