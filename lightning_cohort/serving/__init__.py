"""Answer chat requests with a run's policies and teams."""
