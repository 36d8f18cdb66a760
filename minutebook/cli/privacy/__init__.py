"""The commands that erase, redact, place holds and clean up."""
