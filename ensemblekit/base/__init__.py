"""What every layer uses: errors, arrays, files and threads."""
