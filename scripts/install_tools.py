"""Install conda-forge packages where there is no conda. Run by scripts/tools."""

import argparse
import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def install_packages(prefix: Path, specs: list[str]) -> None:
    """Create an environment at `prefix` that satisfies `specs`."""
    records = await solve(
        ["conda-forge"], specs, virtual_packages=VirtualPackage.detect()
    )
    await install(records, target_prefix=prefix, show_progress=False)


def main() -> int:
    """Return the exit code."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", nargs="+", metavar="NAME==VERSION")
    arguments = parser.parse_args()
    try:
        asyncio.run(install_packages(arguments.prefix, arguments.specs))
    except Exception as error:  # noqa: BLE001 (py-rattler's errors share no narrower base)
        print(f"cannot install from conda-forge: {error}", file=sys.stderr, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # py-rattler crashes while the interpreter shuts down, which would turn success into failure.
    os._exit(main())
