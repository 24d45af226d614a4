"""The checks of the `doctor` command. They build their own models, and need no network."""
