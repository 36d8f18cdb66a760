"""The read model of tool calls, and the queries that list actions and blame commits and files."""
