"""Talk to OpenAI-compatible servers: keys, the fields of a request, retries and responses."""
