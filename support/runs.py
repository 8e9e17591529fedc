"""The run folder: what it is a run of, a checkpoint for each stage, and at the end the results."""

import dataclasses
import io
import itertools
import json
import os
import platform
import sys
import time
import weakref
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from support.checkpoints import load_file
from support.devices import on_cpu, pick_device
from support.downloads import Files
from support.errors import InputError
from support.files import write_atomically, write_json
from support.fingerprint import Code, edited
from support.flags import RunSettings, flag_name
from support.keys import Key, differences
from support.migration import FORMAT, Saved
from support.progress import Progress, log
from support.reuse import check_retrain, offered, progress_of


def lock(folder: Path) -> Callable[[], object]:
    """Be the folder's one writer -> a function that ends this. So does the end of the process."""
    if sys.platform == "win32":  # it cannot lock a folder
        return lambda: None
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(handle)
        raise InputError(f"{folder} is in use by another command") from None
    except OSError:  # some network file systems have no locks
        pass
    return lambda: os.close(handle)


def free_place(pattern: Callable[[int], Path]) -> Path:
    return next(place for place in map(pattern, itertools.count(1)) if not place.exists())


@dataclasses.dataclass
class Stage:
    """What the checkpoint of a training stage holds."""

    key: Key
    code: Code = dataclasses.field(default_factory=dict)  # that began it; format 1 does not tell
    done: bool = False
    curve: list[dict[str, float]] = dataclasses.field(default_factory=list)  # a point an epoch
    best_epoch: int = 0
    best: Saved = dataclasses.field(default_factory=dict)  # the model's weights in that epoch
    others: list[Saved] = dataclasses.field(default_factory=list)  # those that learn beside it
    latest: list[Saved] = dataclasses.field(default_factory=list)  # what a resumed stage needs
    steps: int = 0
    turns: int = 0
    seconds: float = 0.0

    def add_work(self, epoch: Progress) -> None:
        """Add an epoch's work to the totals."""
        self.steps += epoch.done
        self.turns += epoch.turns
        self.seconds += epoch.seconds()

    def record(self) -> dict[str, Any]:
        """What results.json says of the stage."""
        names = ("best_epoch", "curve", "steps", "turns", "seconds")
        return {name: getattr(self, name) for name in names}


class Run:
    """Opens the folder `settings.out`, or makes it. One that holds another run is refused."""

    def __init__(self, settings: RunSettings, files: Files, notes: Sequence[str] = ()) -> None:
        """The `notes` on the data are printed once, when the folder is made."""
        self.settings = settings
        self.files = files
        self.folder = Path(settings.out)
        self.device = pick_device(settings.device)
        self.started = time.perf_counter()
        self.first_format = FORMAT  # that of the release which began the run
        self.code = settings.code()
        self.source = Path(settings.reuse) if settings.reuse else None  # None once it is left
        self.other_code: list[str] = []  # the stages that other code has trained
        self.is_first_stage = True
        self.unprinted = list(notes)
        config = {flag_name(name): value for name, value in vars(settings).items()}
        self.config = json.loads(json.dumps(config))  # as it will be read back: tuples are lists

        if self.source and not (self.source / "run.json").exists():
            raise InputError(f"--from {self.source}: not a run folder")
        if settings.retrain:
            check_retrain(settings.retrain, self.source)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.unlock = weakref.finalize(self, lock(self.folder))
        try:
            self.open_folder()
        except BaseException:
            self.unlock()
            raise

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *error: object) -> None:
        self.unlock()

    def open_folder(self) -> None:
        advice = "choose another --out"
        if (self.folder / "run.json").exists():
            saved = load_file(self.folder / "run.json")
            self.first_format = saved["first_format"]
            has_begun = any(self.folder.glob("*.pt")) or (self.folder / "results.json").exists()
            if has_begun and (cause := self.why_outdated(saved)):
                self.start_anew(cause)
                return
            changed = differences(saved["key"], self.key())
            if changed and has_begun and not saved.get("failed"):
                raise InputError(f"{self.folder} holds a run with {changed}; {advice}")
            self.started -= saved["seconds"]
            if has_begun:
                self.unprinted = []
        elif any(path.suffix != ".part" for path in self.folder.iterdir()):
            raise InputError(f"{self.folder} is neither empty nor a run folder; {advice}")
        else:
            self.save_clock()

    def why_outdated(self, saved: Saved) -> str:
        """Why this code cannot go on in the folder, or "" if it can."""
        if files := edited(saved.get("code", {}), self.code):
            return f"was made before an edit to {', '.join(files)}"
        path = self.folder / f"{self.settings.retrain}.pt"
        if self.settings.retrain and path.exists() and self.is_other_code(load_file(path)):
            return f"has a {path.name} that other code trained"
        return ""

    def start_anew(self, cause: str) -> None:
        """Move the folder aside, whole, and begin an empty one in its place."""
        folder = self.folder.resolve()
        aside = free_place(lambda number: folder.with_name(f"{folder.name}.old{number}"))
        if folder in (Path.cwd(), *Path.cwd().parents):
            raise InputError(f"{self.folder} {cause}; choose another --out")
        if self.source and self.source.resolve() == folder:
            self.source = aside
        folder.rename(aside)
        folder.mkdir()
        self.unlock()
        self.unlock = weakref.finalize(self, lock(folder))
        self.save_clock()
        log(f"{self.folder} {cause}, so a new run begins.")
        log(f"The earlier one is now {aside.name}, beside it. --from can take over its stages.")

    def fail(self, message: str) -> NoReturn:
        """End a run that cannot go on. Its folder will then accept other settings."""
        self.save_clock(failed=True)
        raise InputError(message)

    def key(self, ignoring: Collection[str] = (), files: Files | None = None) -> Key:
        """The key of the run, or of a stage that reads only some of the settings and files."""
        left_out = {"out", "from", "retrain", "device", *ignoring}
        for field in dataclasses.fields(self.settings):
            if field.metadata.get("idea") and not self.config[field.name]:
                left_out.add(field.name)
        flags = {f"--{name}": value for name, value in self.config.items() if name not in left_out}
        files = self.files if files is None else files
        return flags | {name: file["blob"] for name, file in files.items()}

    def seconds(self) -> float:
        return time.perf_counter() - self.started

    def save_clock(self, failed: bool = False) -> None:
        formats = {"format": FORMAT, "first_format": self.first_format}
        clock = {"seconds": self.seconds(), "failed": failed}
        identity = {"key": self.key(), "code": self.code}
        write_json(self.folder / "run.json", formats | identity | clock)

    def save(self, name: str, checkpoint: Saved) -> None:
        buffer = io.BytesIO()
        torch.save({"format": FORMAT, "code": self.code, **on_cpu(checkpoint)}, buffer)
        write_atomically(self.folder / f"{name}.pt", buffer.getvalue())
        self.save_clock()

    def own_checkpoint(self, name: str, key: Key) -> Saved | None:
        """One that a failed run left under other settings is set aside, and never overwritten."""
        path = self.folder / f"{name}.pt"
        if not path.exists():
            return None
        checkpoint = load_file(path)
        if not differences(checkpoint["key"], key):
            return checkpoint
        path.rename(free_place(lambda number: path.with_suffix(f".old{number}")))
        return None

    def is_other_code(self, checkpoint: Saved) -> bool:
        code = checkpoint.get("code")
        return not code or bool(edited(code, self.code))

    def take_over(self, name: str, key: Key, own: Saved | None, quiet: bool) -> Saved | None:
        """The checkpoint of --from if that matches and has come further, or else `own`."""
        if name == self.settings.retrain:
            self.source = None
        if self.source is None:
            return own
        other, cause = offered(name, key, self.source, self.settings)
        if cause and self.is_first_stage and not (own and own["done"]):
            raise InputError(f"--from {self.source}: nothing can be taken over, since {cause}")
        if cause and not quiet and not own:
            log(f"{name}: not taken from {self.source}, since {cause}")
        is_finished = own and own["done"]
        if other and not is_finished and progress_of(other) > progress_of(own):
            if not quiet:
                log(f"{name}: taken from {self.source / name}.pt")
            self.save(name, other)
            own = other
        # The other run's later stages rest on its own version of this one.
        is_shared = own and other and own["done"] and own.get("curve") == other.get("curve")
        if not is_shared:
            self.source = None
        return own

    def load(self, name: str, key: Key, quiet: bool = False) -> Saved | None:
        """A stage's checkpoint, if this run or the one of --from has begun the stage."""
        checkpoint = self.take_over(name, key, self.own_checkpoint(name, key), quiet)
        self.is_first_stage = False
        if checkpoint and self.is_other_code(checkpoint):
            self.other_code.append(name)
        return checkpoint

    def stage(self, name: str, key: Key, model: torch.nn.Module) -> Stage:
        """A training stage of `model`, as far as it has come."""
        saved = self.load(name, key) or {"key": key, "code": self.code}
        while self.unprinted:
            log(self.unprinted.pop(0))
        stage = Stage(**{field: value for field, value in saved.items() if field != "format"})
        shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        if any(shapes.get(name) != tensor.shape for name, tensor in stage.best.items()):
            cause = "its network has other sizes than this code gives it"
            raise InputError(f"{self.folder / name}.pt: {cause}; choose another --out")
        return stage

    def results(self) -> Saved | None:
        """The results of a complete run. If it has lost a file, it is completed again."""
        path = self.folder / "results.json"
        if not path.exists() or not any(self.folder.glob("predictions.*")):
            return None
        results = load_file(path)
        try:
            load_file(self.folder / "model.pt")
        except InputError, FileNotFoundError:
            log("model.pt is missing or damaged, and is made again from the stages")
            return None
        log("This run is complete. Its stored result is printed, and nothing is trained.")
        results["config"]["out"] = self.settings.out  # the folder may have moved
        return results

    def finish(self, **results: Any) -> Saved:
        """Write results.json, which marks the run as complete."""
        device = f"cpu, {torch.get_num_threads()} threads"
        if self.device.type == "cuda":
            device = torch.cuda.get_device_name()
        versions = {
            "python": platform.python_version(),
            "torch": torch.__version__,
            "numpy": np.__version__,
        }
        results = {
            "format": FORMAT,
            "first_format": self.first_format,
            "config": self.config,
            "data": self.files,
            "other_code": self.other_code,
            "device": device,
            "versions": versions,
            "seconds": round(self.seconds(), 1),
            **results,
        }
        write_json(self.folder / "results.json", results)
        return results
