"""Einstein Puzzles (Peng et al., arXiv 2510.25595): two players sort blocks by split rules."""
