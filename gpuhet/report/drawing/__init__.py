"""Charts as plain data, and the two ways to draw them: in the page, and with Matplotlib."""
