"""What each API method does once it is authorised, one module for each feature."""
