"""Run the jobs behind the papers' tables, record them, and rewrite the tables in the docs.

    python scripts/reproduce.py ttos-1 dast-1                 some tables; with none, only the docs
    torchrun --nproc-per-node 2 scripts/reproduce.py ttos-5   the same, over processes or machines

A job that is recorded is skipped. Jobs that share stages form a group, which one process runs
with --from.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from scripts import evidence, mechanisms, record, tables
from scripts.record import JOBS, RECORD, ROOT
from support.checkpoints import load_file
from support.errors import plain_errors
from support.files import write_atomically

PAGES = [ROOT / "README.md", *(ROOT / f"docs/{n}.md" for n in ("results", "mechanisms", "plus"))]


def line_of(folder: Path, command: str, commit: str) -> dict[str, Any]:
    """A finished run as a line of a record."""
    results = load_file(folder / "results.json")
    results["config"] |= {"out": "", "from": ""}  # where it ran is no part of the result
    gathered = evidence.gather(command, folder, results)
    return {"command": command, "commit": commit, **results, "evidence": gathered}


def run_group(group: Sequence[str], path: Path, runs: Path) -> None:
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    folders = {
        command: runs / re.sub(r"\W+", "-", command.removeprefix("python ")) for command in group
    }
    for command, folder in folders.items():
        if command in record.read(path):
            continue
        reuse = [
            f"--from={other}" for other in folders.values() if (other / "results.json").exists()
        ][:1]
        _, script, *flags = command.split()
        print(command, file=sys.stderr)
        subprocess.run(
            [sys.executable, ROOT / script, *flags, f"--out={folder}", *reuse], check=True
        )
        record.append(path, line_of(folder, command, commit))


def rewritten(page: Path) -> str:
    """A page's text, with its tables made anew from the record."""
    text = page.read_text(encoding="utf-8")
    return tables.with_tables(text, record.read(), tables.TABLES | mechanisms.TABLES)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(JOBS)}")
    parser.add_argument(
        "--record", type=Path, default=RECORD, help="another record; the docs are then left alone"
    )
    parser.add_argument(
        "--runs", type=Path, default=Path("runs/reproduce"), help="where the run folders go"
    )
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.tables) - set(JOBS):
        parser.error(f"no table {min(unknown)}; choose from {', '.join(JOBS)}")
    if "demo" in arguments.tables and arguments.record == RECORD:
        parser.error("the demo is no evidence for either paper; give it a --record of its own")
    groups: dict[str, list[str]] = {}  # by first job, so that no two processes run the same one
    for group in (group for table in arguments.tables for group in JOBS[table]):
        groups.setdefault(group[0], []).extend(group)
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    with plain_errors(subprocess.CalledProcessError):
        for group in list(groups.values())[rank::processes]:
            run_group(group, arguments.record, arguments.runs)
    if arguments.record == RECORD:
        for page in PAGES:
            write_atomically(page, rewritten(page).encode())


if __name__ == "__main__":
    main()
