"""The part of the session aggregate that queues, drives and ends an agent's runs."""
