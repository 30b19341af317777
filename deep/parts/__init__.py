"""The parts that agents are built from: spaces, networks, optimisers, buffers and collectors."""
