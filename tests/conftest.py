import os
import signal
from pathlib import Path

from corundum.compiler import pipeline

# The tests compile thousands of kernels, which should not crowd the user's cache.
os.environ.setdefault("CORUNDUM_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "corundum"))
# Plans are cut to suit the threads, and many tests look at plans. Set it to try another number.
os.environ.setdefault("OMP_NUM_THREADS", "2")
pipeline.always_verify = True
# A shell starts a background job with Ctrl-C ignored, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
