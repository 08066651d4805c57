"""What every layer needs: errors, limits, files, threads, workers and the kernel cache."""
