"""Sampling: the rollout callback and the engines."""
