"""The run folder, the checkpoint format, start-up checks, logs and the report."""
