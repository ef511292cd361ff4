"""From the names of files, folders and series to wells and channels.

All guesses about images are made here. A file list, which says it all, needs next to none of them.
"""
