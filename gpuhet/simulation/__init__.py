"""Image panels and cell tables with known truth."""
