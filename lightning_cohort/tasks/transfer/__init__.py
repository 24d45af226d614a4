"""The papers' team benchmarks. Each is imported only when it is named."""
