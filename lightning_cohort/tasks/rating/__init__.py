"""The rating-table game, in which CoSIR trains."""
