"""From cell tables to subpopulations, S3 scores and consensus subtypes."""
