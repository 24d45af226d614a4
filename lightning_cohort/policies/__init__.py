"""Bases, adapters and chat templates."""
