"""What every layer shares: errors, names, wells, notes and safe files."""
