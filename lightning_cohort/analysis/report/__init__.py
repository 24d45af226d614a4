"""A run's curves, warnings and transcripts, for a notebook or as a web page."""
