"""The vLLM engine, its HTTP client, and the server process that it may start."""
