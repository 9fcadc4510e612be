"""Usage: halide_rate.py EVENTS REPEATS

Prints the median events a second that Halide writes to HL_TRACE_FILE on HL_NUM_THREADS threads: one 44-byte
store for each pixel, rows in parallel. Compilation is left out, and the file is not synced.
"""

import os
import statistics
import sys
import time

import halide as hl

WIDTH = 1000
events, repeats, path = int(sys.argv[1]), int(sys.argv[2]), os.environ["HL_TRACE_FILE"]
x, y, f = hl.Var("x"), hl.Var("y"), hl.Func("f")
f[x, y] = x + y
f.parallel(y).trace_stores()
out = hl.Buffer(hl.Int(32), [WIDTH, events // WIDTH])
f.realize(out)
seconds = []
for _ in range(repeats):
    os.truncate(path, 0)
    start = time.perf_counter()
    f.realize(out)
    seconds.append(time.perf_counter() - start)
    assert os.path.getsize(path) // events == 44
print(events / statistics.median(seconds))
