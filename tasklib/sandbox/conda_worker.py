"""`python -m tasklib.sandbox.conda_worker PREFIX SPEC...` runs py-rattler in a process of its own.

Its native threads read the process's environment and cannot be interrupted, whereas a child takes the
run's environment and can be killed. It fills STAGING in the working directory, to be renamed to PREFIX.
"""

import asyncio
import os
import sys
from functools import partial
from pathlib import Path

import rattler
from rattler.exceptions import SolverError
from rattler.install import InstallerReporter

from tasklib.sandbox.toolbox import NOT_AVAILABLE, PROGRESS, STAGING


async def _install(prefix: str, specs: list[str]) -> int:
    work = Path.cwd()
    gateway = rattler.Gateway(cache_dir=work / "index")
    solve = partial(
        rattler.solve, ["conda-forge"], gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    try:
        try:
            solution = await solve(specs)
        except SolverError:
            solution = await solve([spec.partition(",<")[0] for spec in specs])
    except SolverError as error:
        print(error)
        return NOT_AVAILABLE
    # These Go programs need only the system's C library. Their dependencies are a kubelet and a Python.
    names = {spec.split()[0] for spec in specs}
    records = [record for record in solution if record.name.normalized in names]
    size = sum(record.size or 0 for record in records)
    received: list[int] = []

    class Reporter(InstallerReporter):
        def on_download_start(self, cache_entry: int) -> int:
            received.append(0)
            return len(received) - 1

        def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
            received[download_idx] = progress
            sys.stdout.write(f"{PROGRESS} {100 * sum(received) // max(size, 1)}\n")

    await rattler.install(
        records,
        work / STAGING,
        cache_dir=work / "packages",
        alternative_target_prefix=prefix,
        reporter=Reporter(),  # type: ignore[abstract]  # The other methods do nothing by default.
    )
    return 0


def main() -> None:
    try:
        code = asyncio.run(_install(sys.argv[1], sys.argv[2:]))
    except Exception as error:  # rattler's errors share no base class.
        print(error)
        code = 1
    os._exit(code)  # A normal exit can crash while rattler's threads still call into Python.


if __name__ == "__main__":
    main()
