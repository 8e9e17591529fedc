"""Turn files into dialogs: fetch, read, delexicalise, look up a database, make the demo.

    python data.py demo DIR     writes the demo in the own-data form, as a template

TTOS reads a `Corpus` (`load_corpus`) and DAST reads `Domain`s (`load_domains`); both are made of `Dialog`s.
Formats, sources and credits are in docs/data.md.
"""

from __future__ import annotations

import argparse
import ast
import bisect
import csv
import functools
import gzip
import hashlib
import heapq
import http.client
import io
import json
import os
import random
import re
import sys
import tempfile
import unicodedata
import urllib.request
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

Tokens = list[str]
State = dict[str, str]  # slot -> value
Act = tuple[str, str, str]  # (domain, act, slot or "none")
Row = dict[str, str]  # column -> cell
Files = dict[str, dict[str, Any]]  # file name -> {"blob": its git blob id, "pinned": is it the published file?}

# Limits on a user's files. Every turn is encoded with its whole dialog so far, hence the limit on a dialog's tokens.
MAX_TURN_TOKENS, MAX_DIALOG_TURNS, MAX_DIALOG_TOKENS = 300, 100, 3_000
MAX_ROWS, MAX_COLUMNS, MAX_KB_LINES = 100_000, 100, 5_000


@dataclass
class Turn:
    """One exchange. For DAST the reply is delexicalised: "[value_name] is in the [value_area] ."."""

    user: Tokens
    reply: Tokens
    kb: list[Tokens] = field(default_factory=list)  # TTOS: the visible KB lines; a line's last token is its value
    entities: Tokens = field(default_factory=list)  # TTOS: the reply's gold entities
    state: State = field(default_factory=dict)  # DAST: the belief after the user has spoken
    acts: list[Act] = field(default_factory=list)  # DAST: what the reply does
    booked: bool = True  # scoring only: may a booking reference be given here?
    small_talk: bool = False  # scoring only: the paper's Inform rule skips this turn


@dataclass
class Goal:
    """What the user wants, for Inform and Success."""

    constraints: State = field(default_factory=dict)
    requests: Tokens = field(default_factory=list)  # slots whose placeholder some reply must hold
    offer: str = "required"  # or "optional" (judged only if one is made), or "none" (Inform always passes)
    search: tuple[int, list[str]] | None = None  # Schema-Guided: the turn and the slots of the goal's search call


@dataclass
class Dialog:
    id: str
    domain: str
    turns: list[Turn]
    goal: Goal = field(default_factory=Goal)


@dataclass
class Corpus:
    """What TTOS trains and is scored on."""

    splits: dict[str, list[Dialog]]  # train, dev, test
    entities: set[str]  # naming one of these without cause is a false positive
    files: Files
    rows: list[Row]  # the database to chat about; none where each dialog has its own, as in In-Car
    triples: bool = False  # is the KB plain (entity, column, value) triples, of fitting rows only, as in CamRest?


def draw(dialogs: list[Dialog], size: int, rng: random.Random) -> tuple[list[Dialog], list[Dialog]]:
    """`size` of the dialogs, and all the others."""
    chosen = set(rng.sample(range(len(dialogs)), size))
    return [d for i, d in enumerate(dialogs) if i in chosen], [d for i, d in enumerate(dialogs) if i not in chosen]


# ---------------------------------------------------------------------------------------------------------- errors


class InputError(Exception):
    """A mistake in the user's files or flags. The message names the file, the line and the cause."""


@contextmanager
def plain_errors(*others: type[Exception]) -> Iterator[None]:
    """End a command with one line and status 2 on a mistake of the user's, in place of a traceback."""
    mistakes: tuple[type[Exception], ...] = (InputError, OSError, *others)
    try:
        yield
    except mistakes as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        raise SystemExit(130) from None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None


def parse_json(text: str, path: Path, first_line: int = 1, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{first_line + error.lineno - 1}: broken JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path}:{first_line}: broken JSON: a number too long, or nesting too deep") from None


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


# ------------------------------------------------------------------------------------------------- the data folder


def data_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DIALOG_DATA") or cache / "ttos-dast")


def blob_id(content: bytes) -> str:
    """The id that git gives a file with this content."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def is_pinned(name: str, content: bytes) -> bool:
    digest = hashlib.md5(content).hexdigest() if name == GLOVE else blob_id(content)
    return name in PINS and digest == PINS[name][1]


def record(path: Path, files: Files, name: str | None = None) -> Path:
    """Note in `files` exactly which file a result rests on."""
    content, name = path.read_bytes(), name or path.name
    if not content.strip():
        raise InputError(f"{path}: the file is empty")
    files[name] = {"blob": blob_id(content), "pinned": is_pinned(name, content)}
    return path


def fetch(name: str, files: Files) -> Path:
    """The data folder's file `name`. A missing one is downloaded, verified, and only then moved into place."""
    path = data_folder() / name
    if not path.exists():
        mirror = os.environ.get("DIALOG_MIRROR")
        url = f"{mirror.rstrip('/')}/{name}" if mirror else PINS[name][0]
        advice = f"Put that file at {path}, or try the demo, which needs no download."
        print(f"downloading {url}", file=sys.stderr)
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                content = response.read()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise InputError(f"cannot download {url} ({error}). {advice}") from None
        if not is_pinned(name, content):
            raise InputError(f"{url} is not the pinned file: its checksum differs. {advice}")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{path.name}.{os.getpid()}.part")
        partial.write_bytes(content)
        partial.replace(path)
    return record(path, files, name)


def stand_ins(files: Files) -> list[str]:
    """The corpus files that differ from the published ones. Every result names them."""
    return [name for name, file in files.items() if name in PINS and not file["pinned"]]


def check_vectors(name: str, width: int, files: Files) -> None:
    """Fetch and record what --vectors names, and refuse another width before any training."""
    if name != "none":
        fetch(GLOVE, files) if name == "glove" else record(Path(name), files, "vectors")
        read_vectors(name, (), width)


def read_vectors(name: str, words: Collection[str], width: int) -> dict[str, list[float]]:
    """The vectors of `words` alone. `name` is "none", "glove", or a file of word2vec or GloVe text, gzipped or not."""
    if name == "none":
        return {}
    path = data_folder() / GLOVE if name == "glove" else Path(name)
    vectors: dict[str, list[float]] = {}
    number = 0
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                word, _, rest = line.partition(" ")
                if len(vectors) == len(words) and number > 2:
                    break
                if word not in words and number > 2:  # the first lines are always parsed, to check the width
                    continue
                vector = [float(x) for x in rest.split()]
                if not line.strip() or (number == 1 and len(vector) == 1):  # word2vec's header: count and width
                    continue
                if len(vector) != width:
                    raise InputError(f"{path}:{number}: vectors are {len(vector)} wide, but --embedding is {width}")
                if word in words:
                    vectors.setdefault(word, vector)
    except (ValueError, EOFError, gzip.BadGzipFile) as error:
        raise InputError(f"{path}:{max(number, 1)}: not word2vec or GloVe text ({error})") from None
    return vectors


# -------------------------------------------------------------------------------------------- text and databases

PUNCTUATION = r"""!-/:-@\[-^`{-~“”„«»…–—¿¡€£。、"""  # the underscore is a letter here
UNSPACED = r"\u3040-\u30ff\u4e00-\u9fff"  # scripts written without spaces: one token a character
TOKEN = re.compile(rf"\d+(?:[:.]\d+)+|n't|'(?:s|m|d|re|ve|ll)\b|[a-z]+(?=n't)|[^\s{PUNCTUATION}{UNSPACED}]+|\S")
YES_NO = {"yes", "no", "true", "false"}  # cells that are never looked for in a reply
DONTCARE, DONTCARE_SPELLINGS = "dontcare", re.compile(r"do ?n ?'?t care")


def tokenise(text: str) -> Tokens:
    return TOKEN.findall(unicodedata.normalize("NFKC", text).lower().replace("’", "'"))


def canonical(text: str) -> str:
    """One spelling for a value, whatever its case and spacing, with or without a full stop after it."""
    return " ".join(tokenise(text)).removesuffix(" .")


def as_token(text: str) -> str:
    """A value as a single token: "Blue Door" becomes blue_door."""
    return canonical(text).replace(" ", "_")


@functools.lru_cache(maxsize=10_000)
def as_name(text: str) -> str:
    """A column, key or domain as a single token, without its punctuation: "No. of rooms" becomes no_of_rooms."""
    return as_token(re.sub(f"[{PUNCTUATION}_]", " ", unicodedata.normalize("NFKC", text))) or as_token(text)


def placeholder(slot: str) -> str:
    return f"[value_{slot}]"


def placeholders(reply: str) -> Tokens:
    """The slots whose placeholders a reply holds."""
    return re.findall(r"\[value_([^\s\]]+)\]", reply)


class Phrases:
    """Replaces known phrases in a text by one token each, longest first."""

    def __init__(self, table: dict[str, str]) -> None:
        self.table = table  # canonical phrase -> token
        self.longest: dict[str, int] = defaultdict(int)  # first word -> its longest phrase
        for words in filter(None, map(str.split, table)):
            self.longest[words[0]] = max(self.longest[words[0]], len(words))

    def replace(self, tokens: Tokens) -> Tokens:
        result, done = [], 0
        for start in [i for i, token in enumerate(tokens) if token in self.longest]:
            for end in range(min(start + self.longest[tokens[start]], len(tokens)), start, -1):
                if start >= done and (phrase := " ".join(tokens[start:end])) in self.table:
                    result += [*tokens[done:start], self.table[phrase]]
                    done = end
        return result + tokens[done:]


class Database:
    """Rows, indexed by cell. A result is a set of row numbers."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.columns = list(dict.fromkeys(column for row in rows for column in row))  # the first names the entity
        self.index: dict[str, dict[str, set[int]]] = {column: defaultdict(set) for column in self.columns}
        for number, row in enumerate(rows):
            for column, cell in row.items():
                self.index[column][canonical(cell)].add(number)

    def values(self) -> dict[str, str]:
        """Each value that a text can mention, with the first column that holds it."""
        pairs = ((value, column) for column in reversed(self.columns) for value in self.index[column])
        return {value: column for value, column in pairs if value not in YES_NO and re.search(r"\w", value)}

    def joiner(self) -> Phrases:
        """Makes each value in a text one token, as in the benchmarks."""
        return Phrases({value: value.replace(" ", "_") for value in self.values()})

    def mentioned_rows(self, tokens: Tokens, limit: int) -> list[Row]:
        """The `limit` rows that a dialog mentions most. Ties go to the latest mention, then to the earlier row."""
        score: dict[int, float] = defaultdict(float)
        for token, position in {token: position for position, token in enumerate(tokens)}.items():
            for column in self.columns:
                for number in self.index[column].get(token.replace("_", " "), ()):
                    score[number] += 1 + position / len(tokens) / len(self.columns)  # the fractions sum to under 1
        numbers = {*score, *range(min(limit, len(self.rows)))}
        return [self.rows[n] for n in heapq.nsmallest(limit, numbers, key=lambda n: (-score[n], n))]


# --------------------------------------------------------------------------------------- TTOS: CamRest and In-Car

BENCHMARKS = ("camrest", "incar")
SPLITS = ("train", "dev", "test")


def read_benchmark_file(path: Path) -> list[Dialog]:
    """Blank lines part dialogs. A line is `#domain#`, `0 <KB line>` or `<n> <user> TAB <reply> TAB <entities>`."""
    dialogs: list[Dialog] = []
    domain, kb, turns = "", list[Tokens](), list[Turn]()
    for number, line in enumerate([*read_text(path).lower().split("\n"), ""], 1):
        fields, words = line.rstrip().split("\t"), line.split()
        if not words:
            if turns:
                dialogs.append(Dialog(str(len(dialogs)), domain, turns))
            domain, kb, turns = "", [], []
        elif line.startswith("#"):
            domain = line.strip("# \t")
        elif words[0] == "0" and len(words) > 1:
            kb.append(words[1:])
        elif words[0].isdigit() and len(fields) == 3:
            try:
                entities = [str(entity) for entity in [*ast.literal_eval(fields[2].strip())]]
            except (ValueError, SyntaxError, TypeError):
                raise InputError(f"{path}:{number}: the third field is no list of entities like ['a', 'b']") from None
            turns.append(Turn(fields[0].split()[1:], fields[1].split(), kb, entities))
            check_limits(turns, f"{path}:{number}")
        else:
            raise InputError(f"{path}:{number}: expected `0 <KB line>` or `<n> <user> TAB <reply> TAB <entities>`")
    if not dialogs:
        raise InputError(f"{path}: no dialog found")
    return dialogs


def check_limits(turns: list[Turn], where: str) -> None:
    """Refuse a dialog whose newest turn passes a limit."""
    if len(turns) > MAX_DIALOG_TURNS:
        raise InputError(f"{where}: a dialog may have at most {MAX_DIALOG_TURNS} turns")
    if max(len(turns[-1].user), len(turns[-1].reply)) > MAX_TURN_TOKENS:
        raise InputError(f"{where}: an utterance may have at most {MAX_TURN_TOKENS} tokens")
    if sum(len(turn.user) + len(turn.reply) for turn in turns) > MAX_DIALOG_TOKENS:
        raise InputError(f"{where}: a dialog may have at most {MAX_DIALOG_TOKENS:,} tokens")
    if len(turns[-1].kb) > MAX_KB_LINES:
        raise InputError(f"{where}: a dialog's KB may have at most {MAX_KB_LINES:,} lines")


def leaves(tree: Any) -> Iterator[str]:
    """Every value in nested lists and objects."""
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield str(tree)


def with_all_splits(given: dict[str, list[Dialog]], where: Path) -> dict[str, list[Dialog]]:
    """A missing test or dev split takes a tenth of the training dialogs, the same ones each time."""
    splits = {split: given.get(split, []) for split in SPLITS}
    for split in ("test", "dev"):
        if not splits[split] and (train := splits["train"]):
            splits[split], splits["train"] = draw(train, max(1, len(train) // 10), random.Random(0))
    if not all(splits.values()):
        raise InputError(f"{where}: TTOS needs at least one dialog each for train, dev and test")
    return splits


def load_corpus(name: str, splits: Sequence[str] = SPLITS) -> Corpus:
    """TTOS's data: camrest, incar, demo, or a folder in the own-data form or the benchmarks' form."""
    if name == "demo":
        with demo_folder(DEMO_TARGET) as folder:
            return own_corpus(folder)
    folder, files = Path(name), Files()
    if name not in BENCHMARKS and not folder.is_dir():
        raise InputError(f"no dataset or folder '{name}'; choose from camrest, incar, demo, or give a folder")
    if name not in BENCHMARKS and not (folder / "train.txt").exists():
        return own_corpus(folder)

    def locate(file: str) -> Path:
        return fetch(f"{name}/{file}", files) if name in BENCHMARKS else record(folder / file, files)

    if name in BENCHMARKS:
        dialogs, lists = {split: read_benchmark_file(locate(f"{split}.txt")) for split in splits}, ["entities.json"]
    else:
        present = {split: folder / f"{split}.txt" for split in SPLITS if (folder / f"{split}.txt").exists()}
        dialogs = with_all_splits({split: read_benchmark_file(locate(p.name)) for split, p in present.items()}, folder)
        lists = sorted(path.name for path in folder.glob("*entities*.json"))
    entities = [entity for file in lists for entity in leaves(read_json(locate(file)))]
    if not lists:  # from the training dialogs alone, because the list shapes T_KB's reward
        entities = [entity for dialog in dialogs["train"] for turn in dialog.turns for entity in turn.entities]
    lines = [line for dialog in dialogs.get("train", []) for line in dialog.turns[0].kb]
    triples, rows = all(len(line) == 3 for line in lines), dict[str, Row]()
    for entity, column, value in lines if triples else ():
        rows.setdefault(entity, {})[column] = value.replace("_", " ")
    return Corpus(dialogs, {entity.lower().replace(" ", "_") for entity in entities}, files, [*rows.values()], triples)


# ------------------------------------------------------------------------------------------------- a user's folder

KB_ROWS = 8  # the rows that TTOS sees in a turn whose dialog has no "kb"


def read_csv(path: Path) -> list[Row]:
    """A spreadsheet's rows under their column names. Titles above the header and rows without a word are skipped.

    The first column names the entity, unless it holds ids or row numbers: then it goes last, and the second does.
    """
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{path}:1: not UTF-8 text; save the file as UTF-8")

    def parse(separator: str, text: str, strict: bool) -> list[tuple[int, dict[int, str]]]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            lines = [(reader.line_num, {i: c.strip() for i, c in enumerate(cells) if c.strip()}) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}:{reader.line_num}: broken CSV, such as an unclosed quote ({error})") from None
        return [(number, cells) for number, cells in lines if re.search(r"\w", "".join(cells.values()))]

    def evenness(separator: str) -> tuple[int, int]:
        """How many of the first lines split into the same number of cells, and into how many."""
        widths = Counter(len(cells) for _, cells in parse(separator, text[:20_000], False) if len(cells) > 1)
        return sum(widths.values()), max(widths, key=widths.__getitem__, default=0)

    lines = parse(max(",;\t|", key=evenness), text, True)
    width = max((len(cells) for _, cells in lines[:50]), default=0)
    start = next((i for i, (_, cells) in enumerate(lines) if len(cells) > width / 2), 0)
    if width < 2 or len(lines) < start + 2:
        raise InputError(f"{path}: expected a header row of two or more columns, then one entity a row")
    if len(lines) - start - 1 > MAX_ROWS or width > MAX_COLUMNS:
        raise InputError(f"{path}: a database may have at most {MAX_ROWS:,} rows and {MAX_COLUMNS} columns")
    header_line, header = lines[start][0], {i: as_name(cell) for i, cell in lines[start][1].items()}
    if twice := [column for column, count in Counter(header.values()).items() if count > 1]:
        raise InputError(f"{path}:{header_line}: the header names the column '{twice[0]}' twice")
    rows = []
    for number, cells in lines[start + 1 :]:
        if stray := cells.keys() - header.keys():
            raise InputError(f"{path}:{number}: cell {min(stray) + 1} has no name in the header (line {header_line})")
        if min(header) not in cells:
            raise InputError(f"{path}:{number}: the first column, which names the entity, is empty")
        rows.append({column: cells.get(i, "") for i, column in header.items()})
    first, *others = header.values()
    numbered = first == "id" or (first != "name" and all(row[first].isdigit() for row in rows))
    if numbered and others and all(re.search(r"[^\W\d]", row[others[0]]) for row in rows):
        return [{column: row[column] for column in [*others, first]} for row in rows]
    return rows


def expect(value: Any, kind: Any, where: str, what: str) -> Any:
    if not isinstance(value, kind):
        raise InputError(f"{where}: expected {what}")
    return value


def with_keys(value: Any, where: str, what: str) -> dict[str, Any]:
    """A JSON object with its keys in one spelling, and without its nulls."""
    return {as_name(key): item for key, item in expect(value, dict, where, what).items() if item is not None}


def read_state(value: Any, database: Database, where: str) -> State:
    state, columns = {}, database.columns
    for slot, cell in with_keys(value, where, 'a state like {"area": "north"}').items():
        if slot not in columns:
            raise InputError(f"{where}: the slot '{slot}' is no column of db.csv; choose from {', '.join(columns)}")
        if isinstance(cell, bool) and not database.index[slot].keys() & {"true", "false"}:
            cell = "yes" if cell else "no"
        if text := canonical(str(expect(cell, str | int | float, where, f"one value for the slot '{slot}'"))):
            state[slot] = DONTCARE if DONTCARE_SPELLINGS.fullmatch(text) else text
    return {slot: state[slot] for slot in columns if slot in state}  # one order, however it was typed


def read_folder(folder: Path, files: Files) -> tuple[Database, list[tuple[Dialog, dict[str, Any]]]]:
    """The database, and each dialog, tokenised, beside its JSON object (with `where`, its file and line)."""
    database, path = Database(read_csv(record(folder / "db.csv", files))), record(folder / "dialogs.jsonl", files)
    dialogs: list[tuple[Dialog, dict[str, Any]]] = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        where, shape = f"{path}:{number}", 'a dialog like {"turns": [{"user": "...", "system": "..."}]}'
        if not line.lstrip().startswith("{") or line.strip() == "{":
            raise InputError(f"{where}: expected {shape}, whole, on each line")
        raw: dict[str, Any] = {
            **with_keys(parse_json(line, path, number, parse_float=str), where, shape),
            "where": where,
        }
        raw["turns"] = [with_keys(turn, where, shape) for turn in expect(raw.get("turns") or None, list, where, shape)]
        turns: list[Turn] = []
        for turn in raw["turns"]:
            user, reply = (tokenise(expect(turn.get(key), str, where, shape)) for key in ("user", "system"))
            state = read_state(turn["state"], database, where) if "state" in turn else None
            turns.append(Turn(user, reply, state=(turns[-1].state if turns else {}) if state is None else state))
            check_limits(turns, where)
        dialogs.append((Dialog(str(len(dialogs) + 1), "", turns), raw))
    if not dialogs:
        raise InputError(f"{path}: no dialog found")
    return database, dialogs


def kb_lines(rows: Iterable[Row], triples: bool = False) -> list[Tokens]:
    """Rows as (entity, column, value) lines. As in In-Car, a name's own line lists the cells that describe it."""
    lines = []
    for row in rows:
        (first, name), *others = [(column, as_token(cell)) for column, cell in row.items() if cell]
        subject = [name] if triples else [cell for _, cell in others]
        lines += [[*subject, first, name], *([name, column, cell] for column, cell in others)]
    return lines


def own_corpus(folder: Path) -> Corpus:
    files = Files()
    database, dialogs = read_folder(folder, files)
    joiner = database.joiner()
    entities, names = set(joiner.table.values()), database.index[database.columns[0]]
    splits: dict[str, list[Dialog]] = {split: [] for split in SPLITS}
    for dialog, raw in dialogs:
        where, rows, history = raw["where"], list[Row](), Tokens()
        for name in expect(raw.get("kb", []), list, where, '"kb" to be a list of names from db.csv'):
            if canonical(str(name)) not in names:
                raise InputError(f'{where}: "kb" names {name!r}, which is not in the first column of db.csv')
            rows += [database.rows[number] for number in sorted(names[canonical(str(name))])]
        for turn in dialog.turns:
            turn.user, turn.reply = joiner.replace(turn.user), joiner.replace(turn.reply)
            turn.entities = list(dict.fromkeys(token for token in turn.reply if token in entities))
            turn.kb = kb_lines(rows if "kb" in raw else database.mentioned_rows(history + turn.user, KB_ROWS))
            history += turn.user + turn.reply
            check_limits([turn], where)
        if (split := str(raw.get("split", "train")).strip().lower()) not in SPLITS:
            raise InputError(f"{where}: no split '{split}'; choose from train, dev, test")
        splits[split].append(dialog)
    return Corpus(with_all_splits(splits, folder / "dialogs.jsonl"), entities, files, database.rows)


# ------------------------------------------------------------------------------------------------- DAST: a domain


CLOCK_24 = re.compile(r"\d\d:\d\d")


def minutes(time: str) -> int:
    """HH:MM as minutes. Anything else is 0, as in the standard MultiWOZ scorer."""
    return int(time[:2]) * 60 + int(time[3:5]) if CLOCK_24.match(time) else 0


# How a cell is compared with a wanted value, where equality is not the rule.
COMPARISONS: dict[str, Callable[[str, str], bool]] = {
    "no earlier": lambda cell, value: minutes(cell) >= minutes(value),
    "no later": lambda cell, value: minutes(cell) <= minutes(value),
    "part": lambda cell, value: bool(cell) and (value in cell or cell in value),
    "or unknown": lambda cell, value: cell in (value, "?"),
}


@dataclass
class Domain:
    """One task, from any corpus: its delexicalised dialogs and its database."""

    name: str
    dialogs: list[Dialog]
    database: Database
    slots: list[str]  # what a state can hold
    offers: list[str]  # a reply with the placeholder of one of these offers an entity
    searchable: dict[str, str]  # the slots that a search reads -> "equal", or one of COMPARISONS
    files: Files
    bins: tuple[int, int, int] = (0, 1, 3)  # the match vector tells 0, 1, 2-3 and 4+ matches apart
    synonyms: dict[tuple[str, str], str] = field(default_factory=dict)  # (slot, a user's wording) -> the database's
    mixed: list[str] = field(default_factory=list)  # ids of its multi-domain dialogs, which are not read
    multiwoz: bool = False  # MultiWOZ has spellings of its own
    identity: str = ""  # rows that agree in this column are one entity (train ids repeat)
    cache: dict[tuple[str, str], set[int]] = field(default_factory=dict, repr=False)

    def tokenise(self, text: str) -> Tokens:
        return multiwoz_text(text).split() if self.multiwoz else tokenise(text)

    def respell(self, state: dict[str, Any]) -> State:
        """Another system's state, in this corpus's spelling."""
        return multiwoz_state(state) if self.multiwoz else {as_name(s): canonical(str(v)) for s, v in state.items()}

    def saved(self) -> dict[str, Any]:
        """What a checkpoint keeps of the domain: `Domain(dialogs=[], database=..., files={}, **saved)` is it again."""
        left_out = ("dialogs", "database", "files", "mixed", "cache")
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name not in left_out}

    def matching(self, slot: str, value: str) -> set[int]:
        cells, value = self.database.index[slot], self.synonyms.get((slot, value), value)
        if self.searchable[slot] == "equal":
            return cells.get(value, set())
        if (slot, value) not in self.cache:
            fits = COMPARISONS[self.searchable[slot]]
            self.cache[slot, value] = set().union(*(rows for cell, rows in cells.items() if fits(cell, value)))
        return self.cache[slot, value]

    def find(self, state: State, strict: bool = False) -> set[int]:
        """The rows that fit a state. Unless `strict`, a known name settles the search and an unknown one is ignored."""
        wanted = {slot: value for slot, value in state.items() if slot in self.searchable and value != DONTCARE}
        if not strict and "name" in wanted and (named := self.database.index["name"].get(wanted.pop("name"))):
            return named
        results = sorted((self.matching(slot, value) for slot, value in wanted.items()), key=len)
        return results[0].intersection(*results[1:]) if results else set(range(len(self.database.rows)))

    def entities(self, state: State, strict: bool) -> set:
        return {self.database.rows[number].get(self.identity, number) for number in self.find(state, strict)}

    def match_vector(self, state: State) -> list[float]:
        """m_t: one-hot over the number of matches. All zeros when there is nothing to search, or to search for."""
        bucket = bisect.bisect_left(self.bins, len(self.find(state))) if state and self.offers else None
        return [float(i == bucket) for i in range(len(self.bins) + 1)]

    def parse_belief(self, span: Tokens) -> dict[str, State]:
        """A generated B_t as {domain: state}. A value runs to the next slot or bracketed token."""
        words: dict[tuple[str, str], Tokens] = {}
        domain, slot, value = "", "", Tokens()
        for token in span:
            if len(token) > 2 and token.startswith("["):
                domain, slot, value = token[1:-1], "", []
            elif token in self.slots and (slot, *value, token) not in self.slots_within_values:
                slot, value = token, []
                words[domain, slot] = value
            else:
                value.append(token)
        states: dict[str, State] = {}
        for (domain, slot), value in words.items():
            if domain and value:
                states.setdefault(domain, {})[slot] = " ".join(value)
        return states

    def state_of(self, span: Tokens) -> State:
        """A generated B_t as a state of this domain, whatever domain the span names."""
        states = self.parse_belief([f"[{self.name}]", *span]).values()
        return {slot: value for state in states for slot, value in state.items()}

    @functools.cached_property
    def slots_within_values(self) -> set[tuple[str, ...]]:
        """Where a slot's name is only part of a known value, such as ("city", "redwood", "city")."""
        known = [*self.synonyms, *((slot, cell) for slot, cells in self.database.index.items() for cell in cells)]
        slots, values = set(self.slots), ((slot, cell.split()) for slot, cell in known)
        return {(slot, *words[: i + 1]) for slot, words in values for i, word in enumerate(words) if word in slots}

    def schema_words(self) -> Tokens:
        """The tokens that one can know of a domain before reading any of its dialogs."""
        return [f"[{self.name}]", *self.slots, *map(placeholder, dict.fromkeys([*self.offers, *self.searchable]))]


def belief_span(domain: str, state: State) -> Tokens:
    """B_t, such as: [restaurant] food thai pricerange cheap"""
    return [f"[{domain}]", *(token for slot, value in state.items() for token in (slot, *value.split()))]


def act_span(acts: Iterable[Act]) -> Tokens:
    """A_t, such as: [restaurant] (inform) choice (request) area"""
    span, last = [], ("", "")
    for domain, act, slot in acts:
        span += (
            [f"[{domain}]"] * (domain != last[0]) + [f"({act})"] * ((domain, act) != last) + [slot] * (slot != "none")
        )
        last = domain, act
    return span


def parse_acts(span: Tokens) -> list[Act]:
    slots: dict[tuple[str, str], Tokens] = {}
    domain, current = "", Tokens()
    for token in span:
        if len(token) > 2 and token.startswith("["):
            domain, current = token[1:-1], []
        elif len(token) > 2 and token.startswith("("):
            current = slots.setdefault((domain, token[1:-1]), [])
        else:
            current.append(token)
    return [(domain, act, slot) for (domain, act), some in slots.items() for slot in dict.fromkeys(some or ["none"])]


def swap_values(dialog: Dialog, domain: Domain, rng: random.Random) -> Dialog:
    """The same dialog about other things: each value that the user spells out becomes another from its column."""
    said = " ".join(word for turn in dialog.turns for word in ["", *turn.user, ""])
    pairs = dict.fromkeys(pair for turn in dialog.turns for pair in turn.state.items())
    slots = Counter(value for _, value in pairs)  # in "2 stars and 2 rooms", one cannot tell which 2 is which
    swaps = {
        value: rng.choice(list(domain.database.index[slot]))
        for slot, value in pairs
        if slot in domain.searchable and value not in YES_NO and f" {value} " in said and slots[value] == 1
    }
    phrases = Phrases({old: new for old, new in swaps.items() if new not in ("", "?")})

    def swapped(text: str) -> str:
        return " ".join(phrases.replace(text.split()))

    turns = [
        replace(turn, user=swapped(" ".join(turn.user)).split(), state={s: swapped(v) for s, v in turn.state.items()})
        for turn in dialog.turns
    ]
    return replace(dialog, turns=turns)


def values_in_replies(dialog: Dialog, domain: Domain, phrases: Phrases) -> Iterator[tuple[Turn, Tokens, list[Tokens]]]:
    """Each turn; its reply, with each value as one item; and for each item, the columns that can explain it.

    Those are the columns where the state has that value, or the rows under discussion do: the ones named last, or
    before any is named, those that the state finds.
    """
    index, named = domain.database.index, set[int]()
    names = index[domain.offers[0]]
    for turn in dialog.turns:
        user, reply = phrases.replace(turn.user), phrases.replace(turn.reply)
        for items in user, reply:
            named = {row for item in items for row in names.get(item, ())} or named
        rows = named or (domain.find(turn.state) if turn.state else set())
        columns = [
            [c for c in index if turn.state.get(c) == item or index[c].get(item, set()) & rows]
            if item in phrases.table
            else []
            for item in reply
        ]
        yield turn, reply, columns


def delexicalise_own(domain: Domain) -> None:
    """Put placeholders in the replies. A value like 4 or "in" may be in several columns, or be no value at all."""
    values = domain.database.values()
    phrases = Phrases({value: value for value in values})
    found = [each for dialog in domain.dialogs for each in values_in_replies(dialog, domain, phrases)]
    # "2 people" is plain text everywhere, if it is said even once about rows that have no 2.
    plain = {(*reply[i : i + 2],) for _, reply, columns in found for i in range(len(reply)) if not columns[i]}

    def distance(column: str, reply: Tokens, i: int) -> float:
        """From the i-th item to a word of the column's name. In "4 stars", the word after counts as nearer."""
        words = {word.removesuffix("s") for word in column.split("_")}
        near = (abs(j - i - 0.1) for j, item in enumerate(reply) if item.removesuffix("s") in words and j != i)
        return min(near, default=len(reply))

    for turn, reply, columns in found:
        turn.reply = []
        for i, item in enumerate(reply):
            candidates = columns[i] or ([values[item]] if item in values and len(item) > 2 else [])
            column = min(candidates, key=lambda column: distance(column, reply, i), default="")
            if not column or (len(item) <= 2 and (*reply[i : i + 2],) in plain and distance(column, reply, i) > 1.5):
                turn.reply += item.split()
            else:
                turn.reply.append(placeholder(column))


def own_goal(dialog: Dialog, raw: dict[str, Any], database: Database) -> Goal:
    """The dialog's "goal". What it leaves out follows from the last state and the replies' placeholders."""
    where, (entity, *columns) = raw["where"], database.columns
    given = {slot for turn in dialog.turns for slot in placeholders(" ".join(turn.reply))}
    goal = with_keys(raw.get("goal", {}), where, 'a goal like {"state": {"area": "north"}, "requests": ["phone"]}')
    if stray := goal.keys() - {"state", "requests"}:
        raise InputError(f"{where}: a goal has no key '{min(stray)}'; choose from state, requests")
    state = read_state(goal["state"], database, where) if "state" in goal else dialog.turns[-1].state
    requests = goal.get("requests", [column for column in columns if column in given and column not in state])
    asked = dict.fromkeys(map(str, expect(requests, list, where, '"requests" to be a list of columns')), "?")
    offer = "required" if entity in given and entity not in state else "none"
    return Goal(state, list(read_state(asked, database, where)), offer)


def own_domain(folder: Path) -> Domain:
    """A user's folder. A turn without "acts" informs of the columns that its reply mentions."""
    name, files = as_name(folder.resolve().name), Files()
    database, dialogs = read_folder(folder, files)
    if not any(turn.state for dialog, _ in dialogs for turn in dialog.turns):
        raise InputError(f'{folder / "dialogs.jsonl"}: DAST learns from each turn\'s "state", and no turn has one')
    columns, files = database.columns, {f"{name}/{file}": facts for file, facts in files.items()}
    domain = Domain(
        name, [d for d, _ in dialogs], database, columns, columns[:1], dict.fromkeys(columns, "equal"), files
    )
    delexicalise_own(domain)
    unknown: dict[tuple[str, str], str] = {}
    for dialog, raw in dialogs:
        dialog.domain, dialog.goal, where = name, own_goal(dialog, raw, database), raw["where"]
        for turn, raw_turn in zip(dialog.turns, raw["turns"]):
            acts = raw_turn.get("acts", placeholders(" ".join(turn.reply)))
            for act in (as_name(str(act)) for act in expect(acts, list, where, '"acts" like ["request area", "bye"]')):
                verb, _, slot = ("inform", "", act) if act in columns else act.partition("_")
                turn.acts += [(name, verb, slot or "none")] * bool(verb)
            turn.acts = list(dict.fromkeys(turn.acts))
            for slot, value in turn.state.items():
                if value != DONTCARE and value not in database.index[slot]:
                    unknown.setdefault((slot, value), where)
    for (slot, value), where in list(unknown.items())[:5]:  # no mistake, if the dialog shows a search that fails
        print(f"{where}: note: no row of db.csv has the {slot} '{value}'", file=sys.stderr)
    return domain


# ------------------------------------------------------------------------------------------------- DAST: MultiWOZ

MULTIWOZ = ("attraction", "restaurant", "train", "hotel", "taxi", "police", "hospital")
MULTIWOZ_SEARCH = {
    "name": "part", "food": "part", "departure": "part", "destination": "part", "leave": "no earlier",
    "arrive": "no later", "area": "or unknown", "pricerange": "or unknown", "type": "or unknown", "stars": "equal",
    "parking": "equal", "internet": "equal", "day": "equal", "department": "equal",
}  # fmt: skip
MULTIWOZ_SLOT_NAMES = {
    "leaveat": "leave", "arriveby": "arrive", "trainid": "id", "duration": "time", "entrancefee": "price",
    "fee": "price", "ticket": "price", "addr": "address", "post": "postcode", "ref": "reference",
    "depart": "departure", "dest": "destination", "bookpeople": "people", "bookstay": "stay", "bookday": "day",
    "booktime": "time", "phonenumber": "phone", "referencenumber": "reference",
}  # fmt: skip
MULTIWOZ_SPELLINGS = Phrases(
    {word: str(number) for number, word in enumerate("two three four five six seven eight nine ten".split(), 2)}
    | {"zero": "0", "center": "centre", "guesthouse": "guest house", "guesthouses": "guest houses"}
    | {"swimmingpool": "swimming pool", "concerthall": "concert hall", "night club": "nightclub", "theater": "theatre"}
    | {"mutliple": "multiple", "b & b": "bed and breakfast"}
)
MULTIWOZ_FORMATS = [  # the same, by pattern; the corpus comes with spaces around its punctuation
    (re.compile(r"\bc \. b (\d+) , (\d+) (\w) \. (\w)\b"), r"cb\1\2\3\4"),
    (re.compile(r"\b(0\d{4}) (?:- )?(\d{3}) ?(?:- )?(\d{3})\b"), r"\1\2\3"),
    (re.compile(r"\bone(?= (?:- )?(?:star|night|day|person|people|ticket|seat))"), "1"),
    (re.compile(r"(?<![\d:.])(\d:\d\d)\b"), r"0\1"),
]
CLOCK_12 = re.compile(r"(?<![\d:.])(0?\d|1[0-2])(:\d\d)? ?([ap])(?:m| \. m)\b")
MULTIWOZ_CODES = [  # values that their form gives away
    ("id", r"tr ?\d{4}"),
    ("phone", r"\d{10,12}"),
    ("postcode", r"(?:cb|pe)\d{1,2} ?\d[a-z]{2}|cb\w{3,5}"),
    ("reference", r"(?=\w*\d)(?=\w*[a-z])[a-z\d]{8}"),
]
MULTIWOZ_NUMBERS = [  # values that their neighbours give away, tried once the database's phrases are gone
    ("price", r"\d+(?:\.\d+)? ?(?:pounds?|gbp)|\d+\.\d\d"),
    ("time", r"\d+ (?:minutes?|mins?)"),
    ("stars", r"\d(?= (?:- )?stars?)|(?<=rating of )\d"),
    ("people", r"\d+(?= (?:people|persons?|tickets?|seats?|guests?|adults?))"),
    ("stay", r"\d+(?= (?:- )?(?:nights?|days?))"),
    ("people", r"(?<= for )\d+|(?<=party of )\d+"),
    ("choice", r"\d{1,4}"),
]
WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()


@functools.cache
def multiwoz_slot(name: str) -> str:
    name = re.sub(r"[ _-]", "", name.lower())
    return MULTIWOZ_SLOT_NAMES.get(name, name)


def multiwoz_placeholders(reply: str) -> str:
    """Other systems write [value_phone] as [phone], [hotel_phone] or [phone number]."""
    prefixes = "|".join(["value", *MULTIWOZ])
    return re.sub(rf"\[(?:(?:{prefixes})[_ ])?([\w ]+)\]", lambda match: placeholder(multiwoz_slot(match[1])), reply)


@functools.lru_cache(maxsize=50_000)
def multiwoz_text(text: str) -> str:
    """One spelling for text, states, goals and databases."""
    text = " ".join(MULTIWOZ_SPELLINGS.replace(tokenise(text)))
    if not re.search(r"\d|\bone ", text):
        return DONTCARE if DONTCARE_SPELLINGS.fullmatch(text) else text
    text = CLOCK_12.sub(lambda m: f"{int(m[1]) % 12 + 12 * (m[3] == 'p'):02}{m[2] or ':00'}", text)
    for pattern, replacement in MULTIWOZ_FORMATS:
        text = pattern.sub(replacement, text)
    return text


def multiwoz_state(values: dict[str, Any]) -> State:
    state = {multiwoz_slot(slot): multiwoz_text(v) for slot, v in values.items() if v and isinstance(v, str)}
    return {slot: value for slot, value in state.items() if value not in ("", "not mentioned", "no mentioned")}


def multiwoz_phrases(domain: str, files: Files) -> tuple[list[Row], dict[str, str]]:
    """A domain's rows, and the phrases that its replies may hold, each with its slot."""
    table, phrases = read_json(fetch(f"multiwoz/{domain}_db.json", files)), dict.fromkeys(WEEKDAYS, "day")
    if domain == "taxi":
        colours, makes = table[0]["taxi_colors"] + ["gray"], table[0]["taxi_types"]
        return [], dict.fromkeys(makes + [f"{colour} {make}" for colour in colours for make in makes], "car")
    rows = [multiwoz_state(row) for row in table]
    for slot in "area pricerange type food department destination address name".split():
        for value in sorted({row[slot] for row in rows if slot in row} - {"?", "restaurant"}):
            phrases[value] = slot
            short = re.sub(r"^the | (?:city centre|chesterton|cherry hinton|fen ditton)$", "", value)
            if slot == "name":
                short = re.sub(r" (?:guest house|bed and breakfast|hotel|restaurant)$", "", short)
            if slot in ("name", "address") and len(short) > 4 and short not in ("place", "junction", "bridge"):
                for alias in (
                    short,
                    value.removeprefix("the "),
                    value.replace(" 's", "s"),
                    value.replace("s ", " 's ", 1),
                ):
                    phrases.setdefault(alias, slot)
    phrases |= {"moderately": "pricerange", "inexpensive": "pricerange"}
    if domain == "hospital":  # its table lists departments alone
        phrases |= {"addenbrookes hospital": "name", "addenbrookes": "name"}
        phrases |= {f"hills {road}{town}": "address" for road in ("rd", "road") for town in ("", " , cambridge")}
    if domain == "police":
        phrases |= {"parkside": "address"}
    return rows, phrases


def delexicalise(text: str, phrases: Sequence[Phrases], travel: bool = False) -> Tokens:
    """A MultiWOZ reply with placeholders for its values, found without spans: codes, then phrases, then numbers."""

    def mark(text: str, patterns: list[tuple[str, str]]) -> str:
        for slot, pattern in patterns if re.search(r"\d", text) else ():  # most replies have no digit at all
            text = re.sub(rf"(?<!\S)(?:{pattern})(?!\S)", placeholder(slot), text)
        return text

    tokens = mark(multiwoz_text(text), MULTIWOZ_CODES).split()
    for table in phrases:
        tokens = table.replace(tokens)
    tokens = mark(" ".join(tokens), MULTIWOZ_NUMBERS).split()
    starting = False  # on a journey, the latest cue ("from", "arrives") says which end a place or time belongs to
    for i, token in enumerate(tokens):
        if token.startswith(("from", "leav", "depart", "pick")):
            starting = True
        elif token in ("to", "into", "by") or token.startswith(("arriv", "get")):
            starting = False
        if CLOCK_24.fullmatch(token):
            tokens[i] = placeholder(("leave" if starting else "arrive") if travel else "time")
        elif starting and token == placeholder("destination"):
            tokens[i] = placeholder("departure")
    return tokens


def multiwoz_acts(labels: Any, domain: str) -> list[Act]:
    """Act labels in one order, without values. Booking acts join the dialog's domain."""
    acts = []
    for label, pairs in labels.items() if isinstance(labels, dict) else ():
        topic, act = label.lower().split("-")
        if topic == "booking":
            topic, act = domain, {"inform": "offerbook", "book": "offerbooked"}.get(act, act)
        slots = {multiwoz_slot(slot) for slot, _ in pairs} - {"none"}
        acts += [(topic, act, slot) for slot in slots or ["none"]]
    late = ("request", "offerbook", "reqmore", "bye")
    return sorted(set(acts), key=lambda a: (a[1] != "greet", a[0] == "general", a[0], a[1] in late, a[1], a[2]))


def multiwoz_dialog(name: str, raw: dict[str, Any], domain: str, phrases: Phrases) -> Dialog:
    users, systems = raw["log"][::2], raw["log"][1::2]
    tracked = [entry["metadata"].get(domain, {"semi": {}, "book": {}}) for entry in systems]
    own = {
        multiwoz_text(b["reference"]): "reference"
        for t in tracked
        for b in t["book"].get("booked", [])
        if "reference" in b
    }
    turns, state = [], State()
    for user, system, slots in zip(users, systems, tracked):
        previous, state = state, state | multiwoz_state(slots["semi"]) | multiwoz_state(slots["book"])
        for slot, kind in ("food", "food"), ("departure", "destination"), ("destination", "destination"):
            if len(state.get(slot, "")) > 3:  # a user may ask for what the database lacks
                own[state[slot]] = kind
        own_phrases = Phrases({value: placeholder(slot) for value, slot in own.items() if value not in phrases.table})
        reply = delexicalise(system["text"], [phrases, own_phrases], travel=domain in ("train", "taxi"))
        acts = multiwoz_acts(system["dialog_act"], domain)
        small_talk = state == previous and {topic for topic, _, _ in acts} == {"general"}
        user_words, booked = multiwoz_text(user["text"]).split(), bool(slots["book"].get("booked"))
        turns.append(Turn(user_words, reply, state=state, acts=acts, booked=booked, small_talk=small_talk))
    goal = raw["goal"][domain]
    constraints = multiwoz_state(goal.get("info", {}))
    requests = [
        slot for slot in map(multiwoz_slot, goal.get("reqt", [])) if slot in ("phone", "address", "postcode", "id")
    ]
    if "name" in constraints or domain in ("taxi", "police", "hospital"):
        offer = "none"
    else:
        offer = "optional" if domain == "train" and "id" not in requests else "required"
    return Dialog(name, domain, turns, Goal(constraints, requests + ["reference"] * ("book" in goal), offer))


def read_multiwoz(names: Collection[str], ids: Collection[str] | None = None) -> list[Domain]:
    """The single-domain dialogs of some domains, or only those with the given ids."""
    corpus_file = Files()
    path = fetch(MULTIWOZ_ZIP, corpus_file)
    try:
        with zipfile.ZipFile(path) as archive:
            corpus = parse_json(archive.read(Path(MULTIWOZ_ZIP).stem).decode(), path)
    except (zipfile.BadZipFile, zlib.error, KeyError) as error:
        raise InputError(f"{path}: not the MultiWOZ archive ({error})") from None
    corpus = {dialog_id(name): raw for name, raw in corpus.items() if ids is None or dialog_id(name) in ids}
    domains = []
    for name in names:
        files = dict(corpus_file)
        touching = {key: raw for key, raw in corpus.items() if raw["goal"].get(name)}
        mine = {key: raw for key, raw in touching.items() if sum(bool(raw["goal"].get(d)) for d in MULTIWOZ) == 1}
        if ids is not None and not touching:
            continue
        rows, slots = multiwoz_phrases(name, files)
        database, phrases = Database(rows), Phrases({value: placeholder(slot) for value, slot in slots.items()})
        domain = Domain(
            name,
            [multiwoz_dialog(key, raw, name, phrases) for key, raw in sorted(mine.items())],
            database,
            slots=[*MULTIWOZ_SEARCH, "people", "stay", "time"],
            offers={"train": ["id"], "taxi": [], "police": [], "hospital": []}.get(name, ["name"]),
            searchable={slot: rule for slot, rule in MULTIWOZ_SEARCH.items() if slot in database.columns},
            files=files,
            bins=(0, 5, 10) if name == "train" else (0, 1, 3),
            mixed=[key for key in touching if key not in mine],
            multiwoz=True,
            identity="id",
        )
        domains.append(domain)
    return domains


def dialog_id(name: str) -> str:
    return name.strip().lower().removesuffix(".json")


# -------------------------------------------------------------------------------------------- DAST: Schema-Guided

SGD = {  # service -> (the training shards that hold it, the slots that name its entities)
    "Banks_1": ((32, 39, 40), ["balance"]),
    "Buses_1": ((25, 26, 27, 28), ["leaving_time"]),
    "Homes_1": ((30, 31, 32, 34, 35), ["property_name"]),
    "Hotels_2": ((26, 34, 43), ["address"]),
    "Media_1": ((2, 3, 20, 21, 43), ["title"]),
    "Movies_1": ((12, 13, 14, 43), ["movie_name", "theater_name"]),
    "Music_2": ((5, 6, 7), ["song_name"]),
    "Restaurants_1": ((1, 2, 3, 4, 43), ["restaurant_name"]),
    "Events_1": ((8, 11, 14, 15), ["event_name"]),
    "Flights_2": ((15, 16, 19, 21, 22, 25), ["outbound_departure_time"]),
    "RentalCars_1": ((23,), ["car_name"]),
    "Services_1": ((29, 30, 33, 36), ["stylist_name"]),
}
SGD_SOURCES, SGD_TARGETS = list(SGD)[:7], list(SGD)[7:]


def sgd_shard(number: int, files: Files) -> list[dict[str, Any]]:
    return read_json(fetch(f"sgd/dialogues_{number:03}.json", files))


def sgd_reply(text: str, frame: dict[str, Any]) -> Tokens:
    """Placeholders for the annotated spans (the longer wins an overlap), then for the acts' other values."""
    spans: list[dict[str, Any]] = []
    for span in sorted(frame["slots"], key=lambda span: span["start"] - span["exclusive_end"]):
        if all(span["exclusive_end"] <= other["start"] or other["exclusive_end"] <= span["start"] for other in spans):
            spans.append(span)
    tokens, end = Tokens(), 0
    for span in sorted(spans, key=lambda span: span["start"]):
        tokens += [*tokenise(text[end : span["start"]]), placeholder(span["slot"])]
        end = span["exclusive_end"]
    values = {canonical(value): act["slot"] for act in frame["actions"] for value in act["values"]}
    table = {value: placeholder(slot) for value, slot in values.items() if value not in YES_NO and slot != "intent"}
    return Phrases(table).replace(tokens + tokenise(text[end:]))


def read_sgd(service: str) -> Domain:
    """A service's single-service dialogs. Its database is the pool of everything that its searches returned."""
    files, name, (shards, offers) = Files(), service.lower(), SGD[service]
    schema = next(s for s in read_json(fetch("sgd/schema.json", files)) if s["service_name"] == service)
    searches = {
        i["name"]: [*i["required_slots"], *i["optional_slots"]] for i in schema["intents"] if not i["is_transactional"]
    }
    free_text = {slot["name"] for slot in schema["slots"] if not slot["is_categorical"]}
    dialogs, pool = list[Dialog](), dict[tuple, Row]()
    wordings: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for raw in (raw for shard in shards for raw in sgd_shard(shard, files) if raw["services"] == [service]):
        turns, goal = list[Turn](), Goal(offer="none")
        for user, system in zip(raw["turns"][::2], raw["turns"][1::2]):
            heard, said = user["frames"][0], system["frames"][0]
            for act in heard["actions"] + said["actions"]:
                for value, spelling in zip(act["values"], act["canonical_values"]):
                    wordings[act["slot"], canonical(value)][canonical(spelling)] += 1
            call = said.get("service_call")
            if call and call["method"] in searches and said["service_results"]:
                pool |= {tuple(row.items()): row for row in said["service_results"]}
                goal.constraints = {slot: canonical(value) for slot, value in call["parameters"].items()}
                goal.offer, goal.search = "required", (len(turns), searches[call["method"]])
            informed = free_text & {act["slot"] for act in said["actions"] if act["act"] == "INFORM"}
            goal.requests += [s for s in heard["state"]["requested_slots"] if s in informed and s not in goal.requests]
            state = {slot: canonical(values[0]) for slot, values in sorted(heard["state"]["slot_values"].items())}
            acts = list(dict.fromkeys((name, act["act"].lower(), act["slot"] or "none") for act in said["actions"]))
            turns.append(
                Turn(tokenise(user["utterance"]), sgd_reply(system["utterance"], said), state=state, acts=acts)
            )
        dialogs.append(Dialog(raw["dialogue_id"], name, turns, goal))
    database = Database(list(pool.values()))
    searchable = {slot: "equal" for slots in searches.values() for slot in slots if slot in database.columns}
    synonyms = {wording: spellings.most_common(1)[0][0] for wording, spellings in wordings.items()}
    return Domain(
        name, dialogs, database, [s["name"] for s in schema["slots"]], offers, searchable, files, synonyms=synonyms
    )


# ------------------------------------------------------------------------------------- DAST: sources and a target


def domain_name(name: str) -> str:
    """A built-in domain's own spelling, in whatever case it was typed; or a folder, unchanged."""
    known = {choice.lower(): choice for choice in [*MULTIWOZ, *SGD, "demo"]}
    if name.lower() not in known and not Path(name).is_dir():
        choices = ", ".join([*MULTIWOZ, *SGD_TARGETS, "demo"])
        raise InputError(f"no domain or folder '{name}'; choose from {choices}, or give a folder")
    return known.get(name.lower(), name)


def default_sources(target: str) -> list[str]:
    """The paper's: the other MultiWOZ domains, or seven Schema-Guided services. A folder gets all of MultiWOZ."""
    if target == "demo":
        return [f"demo:{domain}" for domain in DEMO_DOMAINS if domain != DEMO_TARGET]
    return [source for source in (SGD_SOURCES if target in SGD else MULTIWOZ) if source != target]


def load_domains(names: Sequence[str]) -> list[Domain]:
    """MultiWOZ domains, Schema-Guided services, demo domains and users' folders, all as one kind of thing."""
    wanted = [name for name in names if name in MULTIWOZ]
    domains = dict(zip(wanted, read_multiwoz(wanted))) if wanted else {}
    for name in (name for name in names if name not in MULTIWOZ):
        if name == "demo" or name.startswith("demo:"):
            with demo_folder(name.partition(":")[2] or DEMO_TARGET) as folder:
                domains[name] = own_domain(folder)
        else:
            domains[name] = read_sgd(name) if name in SGD else own_domain(Path(name))
    return [domains[name] for name in names]


def files_of(domains: Iterable[Domain]) -> Files:
    return {name: file for domain in domains for name, file in domain.files.items()}


def domains_holding(dataset: str, ids: Collection[str]) -> list[Domain]:
    """The domains needed to score the dialogs `ids` of multiwoz, sgd, the demo or a folder."""
    if dataset == "multiwoz":
        return read_multiwoz(MULTIWOZ, ids)
    if dataset == "sgd":  # an id begins with its shard's number
        shards = {int(name.partition("_")[0]) for name in ids if re.match(r"\d+_", name)}
        shards &= {shard for some, _ in SGD.values() for shard in some}
        found = {
            s for shard in shards for raw in sgd_shard(shard, {}) if raw["dialogue_id"] in ids for s in raw["services"]
        }
        return [read_sgd(service) for service in SGD if service in found]
    if dataset != "demo" and not Path(dataset).is_dir():
        raise InputError(
            f"no dataset or folder '{dataset}'; choose from camrest, incar, multiwoz, sgd, demo, or a folder"
        )
    return load_domains([dataset if dataset == "demo" else str(Path(dataset).resolve())])


# ----------------------------------------------------------------------------------------- replies for a person


def detokenise(tokens: Tokens, spellings: dict[str, str]) -> str:
    """Tokens as one line of text. Those in `spellings` are a database's values, and are written as it has them."""
    text = ""
    for token in tokens:
        word = spellings.get(token) or {"i": "I"}.get(token, token)
        if token not in spellings and text[-1:] in ("", ".", "?", "!"):
            word = word[:1].upper() + word[1:]
        tight = text[-1:] in "$£€(" or token in (*".,?!:;%)", "n't") or token.startswith("'")
        text += word if tight else " " + word
    return " ".join(text.split())


def lexicalise(reply: Tokens, values: dict[str, str]) -> str:
    """A reply with `values` for its placeholders. Left out: a sentence that needs another value, and repeats."""
    spellings = {placeholder(slot): value for slot, value in values.items() if value not in ("", "?", DONTCARE)}
    sentences: list[Tokens] = [[]]
    for token in reply:
        sentences[-1].append(token)
        sentences += [[]] * (token in (".", "?", "!"))
    kept = [s for s in sentences if all(t in spellings or not re.fullmatch(r"[\[<(].+[\]>)]", t) for t in s)]
    return detokenise([token for sentence in dict.fromkeys(map(tuple, kept)) for token in sentence], spellings)


# -------------------------------------------------------------------------------------------------------- the demo

DEMO_TARGET = "cafe"
DEMO_DOMAINS = {  # domain -> (its own column, that column's values)
    "cafe": ("speciality", ["coffee", "tea", "cake", "waffles", "juice"]),
    "gym": ("sport", ["yoga", "boxing", "climbing", "rowing", "judo", "tennis"]),
    "shop": ("goods", ["books", "shoes", "toys", "flowers", "records", "hats"]),
    "school": ("subject", ["music", "art", "dance", "maths", "drama", "chess"]),
}
DEMO_PHRASES = {
    "need": [
        "I need a {domain} for {kind}.",
        "Any {domain} known for {kind}?",
        "Find me a {domain} with {kind}, please.",
    ],
    "ask area": ["Which part of town suits you?", "Where should the {domain} be?"],
    "area": ["In the {area}.", "The {area}, please.", "Somewhere in the {area} would be best."],
    "both": ["I want {kind} at a {domain} in the {area}.", "Is there a {domain} in the {area} for {kind}?"],
    "offer": ["{name} is a {price} {domain} in the {area}.", "Try {name}, a {price} {domain} in the {area}."],
    "ask phone": ["What is their phone number?", "How can I call them?"],
    "phone": ["Their number is {phone}.", "Call {phone}."],
    "ask address": ["What is the address?", "Where exactly is it?"],
    "address": ["The address is {address}.", "You will find it at {address}."],
    "thanks": ["Thanks, goodbye.", "Great, thank you!"],
    "bye": ["You are welcome.", "Enjoy your visit!"],
}


def write_demo(folder: Path, domain: str = DEMO_TARGET, size: int = 400) -> None:
    """A synthetic domain in the own-data form. Each dialog has two rows of its own, and only one fits the request."""
    if taken := [path for path in (folder / "db.csv", folder / "dialogs.jsonl") if path.exists()]:
        raise InputError(f"{taken[0]} exists already; choose another folder")
    rng, (column, kinds) = random.Random(domain), DEMO_DOMAINS[domain]
    syllables = [consonant + vowel for consonant in "bdklmnrstv" for vowel in "aeiou"]
    words = iter(rng.sample([(a + b + c).title() for a in syllables for b in syllables for c in "lnrs"], 4 * size))
    phones = iter(rng.sample(range(10_000), 2 * size))
    rows, dialogs = [], []
    for _ in range(size):
        area = rng.choice(["north", "south", "east", "west"])
        kb = [
            {"name": f"{next(words)} House", column: kind, "area": area, "price": rng.choice(["cheap", "pricey"])}
            | {"phone": f"555 {next(phones):04}", "address": f"{rng.randint(1, 99)} {next(words)} Street"}
            for kind in rng.sample(kinds, 2)
        ]
        row = rng.choice(kb)
        state = {column: row[column], "area": area}
        script = rng.choice([[("both", "offer")], [("need", "ask area"), ("area", "offer")]])
        script += [(f"ask {slot}", slot) for slot in rng.sample(["phone", "address"], rng.randint(1, 2))]
        script += [("thanks", "bye")] * rng.randint(0, 1)
        turns = []
        for move in script:
            user, system = (rng.choice(DEMO_PHRASES[m]).format(**row, domain=domain, kind=row[column]) for m in move)
            turns.append({"user": user, "system": system, "state": {column: row[column]} if "need" in move else state})
        rows += kb
        dialogs.append({"turns": turns, "kb": [row["name"] for row in kb]})
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "db.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
    (folder / "dialogs.jsonl").write_text("".join(json.dumps(dialog) + "\n" for dialog in dialogs), encoding="utf-8")


@contextmanager
def demo_folder(domain: str) -> Iterator[Path]:
    """The demo goes through the same files and the same reader as a user's own data."""
    with tempfile.TemporaryDirectory() as parent:
        write_demo(Path(parent) / domain, domain)
        yield Path(parent) / domain


# ------------------------------------------------------------------------------------- where the corpora come from

GITHUB = "https://raw.githubusercontent.com"
TTOS_REPO = f"{GITHUB}/siat-nlp/TTOS/20e51899a04e0d78cbb28073b08aa8b916d0f1a3"
DAMD_REPO = f"{GITHUB}/thu-spmi/damd-multiwoz/9b0456d7e590fb5de77ec81e967e8010487eeb56"
SGD_REPO = f"{GITHUB}/google-research-datasets/dstc8-schema-guided-dialogue/e852981ae34990f4358979625854259302feaa78"
GLOVE_RELEASE = "https://github.com/piskvorky/gensim-data/releases/download/glove-wiki-gigaword-50"
GLOVE = "glove/glove-wiki-gigaword-50.gz"
MULTIWOZ_ZIP = "multiwoz/annotated_user_da_with_span_full.json.zip"
SGD_SHARD_BLOBS = """
    001 8a6c8c418c4d7f37442831c06064451fb2c5b303   002 30b2010162fcf053807ce468c5fecc48ee2cf6ea
    003 868886a2a63d467a8e4c59742d6cf956b6a0bd03   004 ca113a6882c7d5a32f058181285f12822858f948
    005 be8a1381f9fa4691270eb8457cd5e015d3e64e9e   006 f4e1c0747187819bed224ae89d2e2e8f2b0a3ff2
    007 c25097a99b68f2c8cfb319352c5b3b26a08434c4   008 9e69da81eab888dbc0c21747d4f2fe149f265840
    009 385084755039a68b34c0bb1ecad6d9a4cc5a13fd   010 87474af3c7e1d199b4dba863975c00241381e4bf
    011 1b981ef9a2df3f2b26996d11a6cfa2741b7c3dae   012 930f326fdc09d744319b60092ed8e1e96a70b201
    013 287d1119c0e2c884f8d97b3c16dfe1cdc2ba3337   014 2ae55cfa7a91bcfc90e5cbe725743dfcb4774378
    015 51142436ad99739bf7d6573f52482e292af59794   016 bd390b78e5bbf9f3c3052b08976d281e192f2d9e
    017 4696dff0acfb78019593f0fa88e2d017ead174aa   018 91a784d5d4a5a62130ba0ec338c291c7911076d9
    019 293ba7d1cae92175b0406368936cf670000db327   020 c6da57818f88be17322f3a49c4009dfda9b66a42
    021 f237f066378e4a533c43ba0df5c9aaf9e74f4204   022 3f283a1f4efaba104b8797e1bdce0556366adefa
    023 ec57daf63685aab12c621ef58b14b9f974d280de   024 8ce99bbe356d39ca4e8f8e3c2170d7d9e4c62982
    025 f134f363ee666d853cf36e1ce466bb32af651f9e   026 67f821b91f8398d23cce74b267048ccf0fdcae6b
    027 46ddf7d1ff6454c5061ab4d8d00fa3e7dd4c17ad   028 b422c60f9b6ebcb4641772fdb9dd0dac704b976d
    029 8322b337cf7436023379e10f8e4733660b9c93aa   030 6684bf3106b9fa37f154b256bffc2dbd95ba2c01
    031 9e741a70285f8cd95a6478f32e9f1165fb3ff07c   032 c49203698a58b1d6cbc905e59f8ca1cc84b6478b
    033 12754d92c9fa13062a546dfd4defd0dc2da18afc   034 d618e24895c02d393eda68dacb9b897a913e4dce
    035 6beb640483abd42fc3ec002520065513f0887cfa   036 91ac93e57fe6f1541f7d53dc5d7a3d9239714248
    038 2372d2ddd0c539ab826ec6a1f614922f981f7b62   039 08a901e9f63360ef4749786f6693d718da4ab557
    040 8078866d2c8e32ae663a37b2b237a838bc2fdff2   041 5c14489d2d9ed896e9ca1240637d9593fc896c83
    042 6a3dc4a6045dd4bad09639dcdd73594e5e5072ca   043 01130d7ba35c6a87b6ddaf894e2519099d0086ce
""".split()
PINS = (
    {  # file -> (its public home, its git blob id; for GloVe, its MD5)
        "camrest/train.txt": (f"{TTOS_REPO}/data/CamRest/train.txt", "53ef9f5557a73ac1d444b689d23bd653e636d167"),
        "camrest/dev.txt": (f"{TTOS_REPO}/data/CamRest/dev.txt", "ba1300adcc734bc742ca416bb8e74fe79690cacb"),
        "camrest/test.txt": (f"{TTOS_REPO}/data/CamRest/test.txt", "71cbdebb075939558ab4e776f252514b534b6d31"),
        "camrest/entities.json": (
            f"{TTOS_REPO}/data/CamRest/camrest676-entities.json",
            "cddffd68b7979f7062d8d049b45de60e6e3e843b",
        ),
        "incar/train.txt": (f"{TTOS_REPO}/data/KVR/train.txt", "ff3cc0ffad3af6fc1e15bdf07c2c3032652b9f57"),
        "incar/dev.txt": (f"{TTOS_REPO}/data/KVR/dev.txt", "f98a864b870c998966e491d2ccc8659aa99f98ee"),
        "incar/test.txt": (f"{TTOS_REPO}/data/KVR/test.txt", "a01c62533ac6c6dd6e41c36ec241e632d5e13aab"),
        "incar/entities.json": (
            f"{TTOS_REPO}/data/KVR/kvret_entities.json",
            "7876ade8c40a51c2c460aa5573c6358b9c032803",
        ),
        MULTIWOZ_ZIP: (
            f"{DAMD_REPO}/data/multi-woz/annotated_user_da_with_span_full.json.zip",
            "91cf7dc9e4a60afead56534b93680104d216795a",
        ),
        "multiwoz/attraction_db.json": (
            f"{DAMD_REPO}/db/attraction_db.json",
            "4f5fbc75aea1cb2d41c8da641b8f7baef49f08ad",
        ),
        "multiwoz/hospital_db.json": (f"{DAMD_REPO}/db/hospital_db.json", "82fe62e887d95d78b05c9de5bff3208c55bff8b3"),
        "multiwoz/hotel_db.json": (f"{DAMD_REPO}/db/hotel_db.json", "09729f1d32eef4f1fe94bac5d873ec6189302dcb"),
        "multiwoz/police_db.json": (f"{DAMD_REPO}/db/police_db.json", "dbe208f09942f74c89cdabc8510dae457a0d905f"),
        "multiwoz/restaurant_db.json": (
            f"{DAMD_REPO}/db/restaurant_db.json",
            "58ed562b1f87aba62d9e40fa5c909e1ff470a6f2",
        ),
        "multiwoz/taxi_db.json": (f"{DAMD_REPO}/db/taxi_db.json", "6e8f29a4797c17a93c4ea85363a2083996eb1d13"),
        "multiwoz/train_db.json": (f"{DAMD_REPO}/db/train_db.json", "050d9f184809d69d32d5f2f4996905609b176b55"),
        "sgd/schema.json": (f"{SGD_REPO}/train/schema.json", "4d5f81f28d15fbbd3d792dd14afc8e46cefb6e4b"),
        GLOVE: (f"{GLOVE_RELEASE}/glove-wiki-gigaword-50.gz", "c289bc5d7f2f02c6dc9f2f9b67641813"),
    }
    | {
        f"sgd/dialogues_{shard}.json": (f"{SGD_REPO}/train/dialogues_{shard}.json", blob)
        for shard, blob in zip(SGD_SHARD_BLOBS[::2], SGD_SHARD_BLOBS[1::2])
    }
)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the demo in the own-data form, as a template.")
    parser.add_argument("command", choices=["demo"])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with plain_errors():
        write_demo(folder)
    print(f"wrote {folder / 'db.csv'} and {folder / 'dialogs.jsonl'}")


if __name__ == "__main__":
    main()
