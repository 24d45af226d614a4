"""Each method beside its controls, over several seeds. docs/results.md has the findings."""
