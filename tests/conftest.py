import os

# Tests run side by side, and torch's and BLAS's threads slow to a crawl on busy cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
