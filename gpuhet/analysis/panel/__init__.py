"""Panel advice: which markers to keep, and which can go."""
