"""Print a command's duration in seconds and peak memory in megabytes.

A child process inherits its parent's peak RSS, so this wrapper has minimal imports.
"""

import resource
import subprocess
import sys
import time

start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000])
