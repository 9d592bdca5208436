"""The attachment to verl."""
