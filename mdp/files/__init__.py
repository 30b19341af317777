"""Files: archives that are never unpickled, and tables as people type them."""
