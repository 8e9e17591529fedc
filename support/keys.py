"""What a stored result is a result of, and how two such keys differ."""

from pathlib import Path
from typing import Any

from support.text import as_name

# The settings and the data that a result depends on: "--flag" -> value, and file name -> blob id.
Key = dict[str, Any]


def by_content(key: Key) -> Key:
    """A key without the ways in which paths were typed. The files' ids tell the data apart."""

    def domain(name: str) -> str:
        return as_name(Path(name).resolve().name)

    key = {name: value for name, value in key.items() if name not in ("--dataset", "--vectors")}
    if "--target" in key:
        key["--target"] = domain(key["--target"])
    if "--sources" in key:
        key["--sources"] = [domain(name) for name in key["--sources"]]
    return key


def differences(old: Key, new: Key) -> str:
    """The files in which two keys differ, and the flags, with their values in `old`."""
    old, new = by_content(old), by_content(new)
    found = []
    for name in sorted(old | new):
        if old.get(name) == new.get(name):
            continue
        if name.startswith("--"):
            value = old.get(name, 0)  # an idea that is off is no part of a key
            values = value if isinstance(value, list) else [value]
            found.append(" ".join([name.replace("_", "-"), *map(str, values)]))
        else:
            found.append(f"other data in {name}")
    return ", ".join(found[:10])
