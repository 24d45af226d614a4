"""The functions that a source names with `generator`. `sources.py` has the table of all of them."""
