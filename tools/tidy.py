"""Runs clang-tidy on the given sources, or on all, skipping those that passed as they now stand."""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-19"
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "oarlock-dev" / "tidy"


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def dependencies(build: Path) -> dict[Path, list[Path]]:
    """Every file that the compiler read for each built source, from Ninja's log."""
    log = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    records = [
        [Path(os.path.normpath(build / line.strip())) for line in record.splitlines()[1:]]
        for record in log.split("\n\n")
    ]
    return {files[0]: files for files in records if files}


def check(build: Path, source: Path, command: str, read: list[Path]) -> bool:
    flags = re.sub(r" -o \S+", "", command).replace(str(build), "").replace(str(ROOT), "")
    key = hashlib.sha256(flags.encode())
    for path in [ROOT / ".clang-tidy", *read]:
        key.update(digest(path))
    stamp = PASSED / key.hexdigest()
    if stamp.exists():
        return True
    arguments = ["--quiet", "--extra-arg=-Wno-unknown-warning-option", "-p", str(build)]
    result = subprocess.run([TIDY, *arguments, source], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder in which they are compiled")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="files or folders")
    args = parser.parse_args()
    build = args.build.resolve()
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in entries}
    sources = [
        source
        for source in commands
        if source.suffix == ".cc"
        and not source.is_relative_to(build)
        and any(source.is_relative_to(path.resolve()) for path in args.paths)
    ]
    read = dependencies(build)
    if unbuilt := [str(source) for source in sources if source not in read]:
        sys.exit(f"build these first: {' '.join(unbuilt)}")
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda s: check(build, s, commands[s], read[s]), sources))
    print(f"clang-tidy: {results.count(False)} of {len(results)} files have findings")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
