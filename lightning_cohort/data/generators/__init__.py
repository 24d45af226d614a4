"""Problems that are generated, and not read from a file."""
