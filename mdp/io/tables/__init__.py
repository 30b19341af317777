"""Tables as people type them, whether in a file, a DataFrame or a list of rows."""
