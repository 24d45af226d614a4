"""Puzzles in the style of Collaboration Tax (Sun et al., arXiv 2608.22152), a file for each."""
