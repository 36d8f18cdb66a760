"""The HTTP gateway: the JSON API, event streams, webhooks and health probes."""
