"""Engines turn prompts into replies, both as token ids."""
