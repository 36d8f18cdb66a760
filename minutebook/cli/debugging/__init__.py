"""`minutebook replay`, `debug` and `playback`, and `sessions diff` and `tree`."""
