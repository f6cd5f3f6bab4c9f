"""The .ndp file, its schema and its migrations."""
