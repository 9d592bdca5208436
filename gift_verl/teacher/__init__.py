"""What the teacher is shown, and its prompt."""
