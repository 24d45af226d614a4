"""Python programs, graded by running them."""
