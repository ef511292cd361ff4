"""The one step that guesses: which files hold cells, which hold the same cells, and whose they are.

Each guess is noted, and none is made for a single named table. Two readings are an error.
"""
