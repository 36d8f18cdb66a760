"""Read models that plugins declare. The host stores them, filters them by owner and erases them."""
