"""`python -m benchmarks [PART ...]`: run the cases, and write their table and plot."""

import argparse
import importlib
import json
import os
import pkgutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import cases

PARTS = [module.name for module in pkgutil.iter_modules(cases.__path__)]


def run_part(part: str, options: argparse.Namespace) -> None:
    """Run one module's cases in this process, and save their rows."""
    from benchmarks.harness import measure
    from benchmarks.publish import hardware

    module = importlib.import_module(f"benchmarks.cases.{part}")
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) > (module.CORES or len(cores)):
        # Thread pools size themselves when their library loads, so pin, then start again.
        os.sched_setaffinity(0, cores[-module.CORES :])
        os.execv(sys.executable, sys.orig_argv)
    rows = []
    for case in module.cases(options.device):
        if options.only.casefold() not in f"{case.stage} {case.input} {case.peer}".casefold():
            continue
        row = measure(case, time.process_time if options.cpu_time else time.perf_counter)
        rows.append(row | {"cores": len(cores)})
        print(
            "{stage} | {input} | {seconds:.4g} s | {peer} {reference_seconds:.4g} s | "
            "{ratio:.1f}x | {rate} | {agreement}".format_map(row),
            flush=True,
        )
    if not (options.cpu_time or options.only):
        options.out.mkdir(parents=True, exist_ok=True)
        record = {"hardware": hardware(options.device), "rows": rows}
        (options.out / f"{options.device}-{part}.json").write_text(json.dumps(record, indent=1))
    sys.exit(not all(row["agrees"] for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--only", default="", help="run the cases that mention this; save nothing")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; save nothing")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    parser.add_argument("--publish", action="store_true", help="rewrite the docs' table and plot")
    parser.add_argument("--inner", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inner:
        return run_part(options.parts[0], options)

    from gpuhet.backend.device import resolve_device

    device = resolve_device(options.device)
    shared = ["--inner", f"--device={device}", f"--only={options.only}", f"--out={options.out}"]
    shared += ["--cpu-time"] * options.cpu_time
    failed = [
        part
        for part in options.parts or PARTS
        if subprocess.run([sys.executable, "-m", "benchmarks", part, *shared]).returncode
    ]
    if options.publish:
        from benchmarks.publish import publish

        publish(options.out, device)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
