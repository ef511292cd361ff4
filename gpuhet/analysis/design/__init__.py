"""The design of an experiment: the role of each column that describes its samples."""
