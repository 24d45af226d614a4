"""Metrics of training rollouts and of held-out problems."""
