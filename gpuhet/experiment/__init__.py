"""The design of an experiment: plate maps, sample sheets and staining."""
