"""Read images and cell tables, and write tables for other tools."""
