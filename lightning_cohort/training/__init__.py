"""The Lightning module, its trainer and its callbacks, and the update."""
