"""Charts, described once as data, and their two renderers."""
