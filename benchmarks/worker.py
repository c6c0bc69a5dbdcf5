"""One side in a process of its own, so that its peak memory is its own. It runs once for each input line."""

import importlib
import json
import resource
import sys
import time

from benchmarks.workload import Workload


def _process_peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    side = importlib.import_module(f"benchmarks.with_{sys.argv[1]}").prepare(
        Workload(**json.loads(sys.argv[2]))
    )
    print(json.dumps({"version": side.version, "device": side.device}), flush=True)
    for _ in sys.stdin:
        began = time.perf_counter()
        output = side.run()
        seconds = time.perf_counter() - began
        peak = _process_peak_bytes() if side.device == "cpu" else side.accelerator_peak_bytes()
        print(json.dumps({"seconds": seconds, "peak_bytes": peak, "output": output.tolist()}), flush=True)


if __name__ == "__main__":
    main()
