"""Find the fields in a source, and read their pixels."""
