"""The Sampler, which answers requests, and the Collector, which makes a step's data."""
