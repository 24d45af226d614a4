"""The `export` command: one policy as files that other tools load, with its card."""
