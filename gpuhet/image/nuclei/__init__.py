"""Find the nuclei in images of a DNA stain."""
