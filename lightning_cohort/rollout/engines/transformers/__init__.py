"""Sampling with the trainer's own models: a scheduler, a paged cache and a decode step."""
