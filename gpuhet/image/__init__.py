"""From raw fields to labelled nuclei and cells."""
