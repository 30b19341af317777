"""Files: archives that are never unpickled, workbooks and text."""
