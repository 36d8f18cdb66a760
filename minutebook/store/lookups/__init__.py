"""Small reads of the log that both commands and queries need."""
