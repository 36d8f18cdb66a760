"""Turns other programs' transcripts into entries, with one module for each format and no I/O."""
