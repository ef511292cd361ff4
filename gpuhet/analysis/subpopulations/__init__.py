"""Each marker's subpopulations: Gaussian mixtures, and the populations' profiles over them."""
