import os
import signal

# Tests run side by side, and torch's and BLAS's threads slow to a crawl on busy cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A shell's background job starts with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
