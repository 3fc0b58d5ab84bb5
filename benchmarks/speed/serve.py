"""`python serve.py JOBS.py`: runs that file's functions on request, one JSON line each way.

It needs only the standard library, so it also runs in a peer's own environment.
"""

import contextlib
import json
import os
import runpy
import sys
import time


def cpu_s() -> float:
    return time.process_time() + sum(os.times()[2:4])


if __name__ == "__main__":
    jobs = runpy.run_path(sys.argv[1])
    for line in sys.stdin:
        name, arguments = json.loads(line)
        with contextlib.redirect_stdout(sys.stderr):
            work = jobs[name](**arguments)
            began, spent = time.perf_counter(), cpu_s()
            value = work()
            costs = time.perf_counter() - began, cpu_s() - spent
        print(
            json.dumps([*costs, value.tolist() if hasattr(value, "tolist") else value]), flush=True
        )
