"""SILO-BENCH (arXiv 2603.01045): one result over data that is dealt to agents in shards."""
