"""What programs rely on, each surface read out of the code and held against `tools/baselines/`."""
