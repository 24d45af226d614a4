"""Resolve and check a run before any weights load, and estimate its memory and time."""
