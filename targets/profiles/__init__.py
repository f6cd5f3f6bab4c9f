"""What each target allows."""
