"""Other tools' formats: PRISM, Storm, Cassandra's, MATLAB, and square transition matrices."""
