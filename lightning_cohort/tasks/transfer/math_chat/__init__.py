"""MathChat (Wu et al., arXiv 2306.01337): a model, and a scripted user who runs its code."""
