"""The usage read model: tokens, cost and tool calls by day, model and project."""
