"""Reads each public interface ("surface") from the code, to compare with `tools/baselines/`."""
