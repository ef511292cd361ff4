"""Each stage as a competent user would assemble it from other libraries."""
