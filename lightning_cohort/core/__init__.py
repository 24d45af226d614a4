"""What every layer uses: errors, seeds, files, the console, ranks and hardware."""
