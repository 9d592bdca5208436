"""Data preparation and rewards."""
