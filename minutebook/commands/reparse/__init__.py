"""Corrects an imported session from its stored files.

`stored.py` reads what the session has, and `originals.py` parses its files again. `remapping.py`
runs the rules of an append over the result, as for a new session, and `differences.py` turns what
differs into events. `documents.py` does the whole job for the formats that are read whole. The
server does all of this itself, so no caller can dictate a correction.
"""
