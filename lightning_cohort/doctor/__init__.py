"""Checks of an installation and its device. They build their own models."""
