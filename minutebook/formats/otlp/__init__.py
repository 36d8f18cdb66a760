"""Maps OpenTelemetry spans and logs to sessions. Nothing here does I/O or reads a clock.

The stages, in order:

1. `records` and `protobuf` decode an export into records.
2. `conventions` turns each record about an agent into an observation, using the module for its
   convention. `messages` reads the many shapes of a message.
3. `conversations` joins the observations that describe the same thing into steps.
4. `timeline` merges the steps with the messages that a session already has.
5. `turns` divides the timeline into turns, and finds their runs.
6. `entries` gives what must be appended.
"""
