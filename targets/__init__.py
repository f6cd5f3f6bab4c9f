"""Where a program can go. Each device and each export has a folder."""
