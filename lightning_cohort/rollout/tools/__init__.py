"""Run the tools that a task offers."""
