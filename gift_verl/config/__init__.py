"""The typed settings, and what is refused."""
