"""From the names of files, folders and series to wells and channels: all guesses are here."""
