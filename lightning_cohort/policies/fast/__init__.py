"""The forward passes: attention over shared prompts, KV caches, and lean linear layers."""
