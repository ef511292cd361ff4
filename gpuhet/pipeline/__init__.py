"""The steps of a run: plan, measure, normalise, analyse and commit."""
