"""Metrics, transcripts and what the console shows."""
