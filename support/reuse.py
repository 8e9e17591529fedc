"""The rules of --from: which stages of another run may be taken over."""

import dataclasses
from pathlib import Path

from support.checkpoints import load_file
from support.errors import InputError
from support.fingerprint import edited
from support.flags import RunSettings
from support.keys import Key, differences
from support.migration import Saved


def progress_of(checkpoint: Saved | None) -> tuple[bool, int]:
    """How far a stage has come, for comparing."""
    if checkpoint is None:
        return False, 0
    return checkpoint["done"], len(checkpoint.get("curve", ()))


def check_retrain(name: str, source: Path | None) -> None:
    if source is None:
        raise InputError("--retrain needs --from, which names the run to start from")
    stages = sorted({path.stem for path in source.glob("*.pt")} - {"model", "replies"})
    if name not in stages:
        raise InputError(f"--retrain {name}: {source} has only the stages {', '.join(stages)}")


def is_last(name: str) -> bool:
    """Is a stage the run's result, on which no other stage rests?"""
    return name == "ttos" or name.startswith("run_")


def offered(name: str, key: Key, source: Path, settings: RunSettings) -> tuple[Saved | None, str]:
    """The checkpoint that --from has for a stage, or else why there is none."""
    path = source / f"{name}.pt"
    if not path.exists():
        return None, f"it has no {path.name}"
    other: Saved = {"code": {}} | load_file(path)
    if other["done"] and not other["key"].get("--max_steps"):  # a cap spares a finished stage
        other["key"] |= {flag: key[flag] for flag in key.keys() & {"--max_steps"}}
    if edited(other["code"], settings.code()):  # the edit may have added flags
        fields = dataclasses.fields(settings)
        plain = {f"--{field.name}" for field in fields if not field.metadata.get("idea")}
        other["key"] = {flag: key[flag] for flag in key.keys() & plain} | other["key"]
    if changed := differences(other["key"], key):
        return None, f"its {path.name} has {changed}"
    if other["done"] and is_last(name) and edited(other["code"], settings.code()):
        return None, f"its {path.name} is the result of other code"
    return other, ""
