"""Plan a sweep's runs, and run them on this machine or through SLURM."""
