"""What is timed: one module per stage."""
