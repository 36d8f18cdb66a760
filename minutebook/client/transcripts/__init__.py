"""What harnesses write, as entries. The importers and the framework adapters share it."""
