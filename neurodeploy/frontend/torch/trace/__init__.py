"""The second stage of a capture follows every call that a few real steps make."""
