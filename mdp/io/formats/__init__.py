"""Other tools' files: PRISM, Storm, MATLAB, and transition matrices in text or a workbook."""
