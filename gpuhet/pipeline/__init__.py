"""The whole job: settings, wells from files to rows, then the analyses and the report."""
