"""The release's number, which every file that it writes states."""

__version__ = "0.3.0"
