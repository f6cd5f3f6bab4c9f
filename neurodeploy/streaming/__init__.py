"""A program that runs on events as they come."""
