"""Tasks that several agents do together."""
