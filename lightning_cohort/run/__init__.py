"""The run folder and its files, the checkpoint format, and upgrades of earlier forms."""
