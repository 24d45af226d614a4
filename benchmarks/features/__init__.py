"""Time each feature through each of its interfaces. See `__main__.py`."""
