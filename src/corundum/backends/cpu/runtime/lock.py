"""One lock for compiling and running. A run uses every core, so two at once would gain nothing."""

import os
import threading

LOCK = threading.RLock()

if hasattr(os, "register_at_fork"):
    # Forking between runs leaves the child no half-made state. The child's one thread is the owner.
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)
