"""One marker's Gaussian mixtures: their samples, their fit, and the labels that they give."""
