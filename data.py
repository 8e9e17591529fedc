"""Turn files into dialogs: fetch, read, delexicalise, look up a database, make the demo.

    python data.py demo DIR     writes the demo in the own-data form, as a template

TTOS reads a `Corpus` (`load_corpus`) and DAST reads `Domain`s (`load_domain`); both are made of `Dialog`s.
Formats, sources and credits are in docs/data.md.
"""

from __future__ import annotations

import argparse
import ast
import csv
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
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Tokens = list[str]
State = dict[str, str]  # slot -> value
Row = dict[str, str]  # column -> cell
Files = dict[str, dict[str, Any]]  # file name -> {"blob": its git blob id, "pinned": is it the published file?}

MAX_TURN_TOKENS, MAX_DIALOG_TURNS, MAX_ROWS = 300, 100, 100_000  # limits on a user's files


@dataclass
class Turn:
    """One exchange. For DAST the reply is delexicalised: "[value_name] is in the [value_area] ."."""

    user: Tokens
    reply: Tokens
    kb: list[Tokens] = field(default_factory=list)  # TTOS: the visible KB lines; a line's last token is its value
    entities: Tokens = field(default_factory=list)  # TTOS: the reply's gold entities
    state: State = field(default_factory=dict)  # DAST: the belief after the user has spoken
    acts: list[tuple[str, str, str]] = field(default_factory=list)  # DAST: (domain, act, slot or "none")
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
    rows: list[Row] = field(default_factory=list)  # a user's database


# ---------------------------------------------------------------------------------------------------------- errors


class InputError(Exception):
    """A mistake in the user's files or flags. The message names the file, the line and the cause."""


@contextmanager
def plain_errors(*others: type[Exception]) -> Iterator[None]:
    """End a command with one line and status 2 on a mistake of the user's, in place of a traceback."""
    try:
        yield
    except (InputError, OSError, *others) as error:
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


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{first_line + error.lineno - 1}: broken JSON: {error.msg}") from None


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


def read_vectors(path: Path, words: Collection[str], width: int) -> dict[str, list[float]]:
    """The vectors of `words` alone, from word2vec or GloVe text, gzipped or not."""
    vectors: dict[str, list[float]] = {}
    number = 0
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                word, _, rest = line.partition(" ")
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
DONTCARE = "dontcare"


def tokenise(text: str) -> Tokens:
    return TOKEN.findall(unicodedata.normalize("NFKC", text).lower().replace("’", "'"))


def canonical(text: str) -> str:
    """One spelling for a value, whatever its case and spacing."""
    return " ".join(tokenise(text))


def as_token(text: str) -> str:
    """A value or a column's name as a single token: "Blue Door" becomes blue_door."""
    return "_".join(tokenise(text))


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
        result, start = [], 0
        while start < len(tokens):
            ends = range(min(start + self.longest.get(tokens[start], 0), len(tokens)), start, -1)
            end = next((end for end in ends if " ".join(tokens[start:end]) in self.table), None)
            result.append(self.table[" ".join(tokens[start:end])] if end else tokens[start])
            start = end or start + 1
        return result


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


def leaves(tree: Any) -> Iterator[str]:
    """Every value in nested lists and objects."""
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield str(tree)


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

    dialogs = {split: read_benchmark_file(locate(f"{split}.txt")) for split in splits}
    entities: Iterable[str]
    if name in BENCHMARKS or (folder / "entities.json").exists():
        entities = leaves(read_json(locate("entities.json")))
    else:  # from the training file alone, because the list shapes T_KB's reward
        entities = (e for dialog in read_benchmark_file(locate("train.txt")) for t in dialog.turns for e in t.entities)
    return Corpus(dialogs, {entity.lower().replace(" ", "_") for entity in entities}, files)


# ------------------------------------------------------------------------------------------------- a user's folder

KB_ROWS = 8  # the rows that TTOS sees in a turn whose dialog has no "kb"


def read_csv(path: Path) -> list[Row]:
    """A spreadsheet's rows under their column names. Titles above the header and empty rows and cells are skipped."""
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{path}:1: not UTF-8 text; save the file as UTF-8")

    def parse(separator: str, text: str, strict: bool) -> list[tuple[int, dict[int, str]]]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            lines = [(reader.line_num, {i: c.strip() for i, c in enumerate(cells) if c.strip()}) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}:{reader.line_num}: broken CSV, such as an unclosed quote ({error})") from None
        return [(number, cells) for number, cells in lines if cells]

    def evenness(separator: str) -> tuple[int, int]:
        """How many of the first lines split into the same number of cells, and into how many."""
        widths = Counter(len(cells) for _, cells in parse(separator, text[:20_000], False) if len(cells) > 1)
        return sum(widths.values()), max(widths, key=widths.__getitem__, default=0)

    lines = parse(max(",;\t|", key=evenness), text, True)
    width = max((len(cells) for _, cells in lines[:50]), default=0)
    start = next((i for i, (_, cells) in enumerate(lines) if len(cells) > width / 2), 0)
    if width < 2 or len(lines) < start + 2:
        raise InputError(f"{path}: expected a header row of two or more columns, then one entity a row")
    if len(lines) - start - 1 > MAX_ROWS:
        raise InputError(f"{path}: a database may have at most {MAX_ROWS:,} rows")
    header_line, header = lines[start][0], {i: as_token(cell) for i, cell in lines[start][1].items()}
    if twice := [column for column, count in Counter(header.values()).items() if count > 1]:
        raise InputError(f"{path}:{header_line}: the header names the column '{twice[0]}' twice")
    rows = []
    for number, cells in lines[start + 1 :]:
        if stray := cells.keys() - header.keys():
            raise InputError(f"{path}:{number}: cell {min(stray) + 1} has no name in the header (line {header_line})")
        if min(header) not in cells:
            raise InputError(f"{path}:{number}: the first column, which names the entity, is empty")
        rows.append({column: cells.get(i, "") for i, column in header.items()})
    return rows


def expect(value: Any, kind: Any, where: str, what: str) -> Any:
    if not isinstance(value, kind):
        raise InputError(f"{where}: expected {what}")
    return value


def with_keys(value: Any, where: str, what: str) -> dict[str, Any]:
    """A JSON object with its keys in one spelling, and without its nulls."""
    return {as_token(key): item for key, item in expect(value, dict, where, what).items() if item is not None}


def read_state(value: Any, columns: list[str], where: str) -> State:
    state = {}
    for slot, cell in with_keys(value, where, 'a state like {"area": "north"}').items():
        if slot not in columns:
            raise InputError(f"{where}: the slot '{slot}' is no column of db.csv; choose from {', '.join(columns)}")
        if text := canonical(str(expect(cell, str | int | float, where, f"one value for the slot '{slot}'"))):
            state[slot] = DONTCARE if re.fullmatch(r"do ?n ?'?t care", text) else text
    return state


def read_folder(folder: Path, files: Files) -> tuple[Database, list[tuple[Dialog, dict[str, Any]]]]:
    """The database, and each dialog, tokenised, beside its JSON object (with `where`, its file and line)."""
    database, path = Database(read_csv(record(folder / "db.csv", files))), record(folder / "dialogs.jsonl", files)
    dialogs = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        where, shape = f"{path}:{number}", 'a dialog like {"turns": [{"user": "...", "system": "..."}]}'
        raw = with_keys(parse_json(line, path, number), where, shape) | {"where": where}
        raw["turns"] = [with_keys(turn, where, shape) for turn in expect(raw.get("turns") or None, list, where, shape)]
        turns: list[Turn] = []
        for turn in raw["turns"]:
            user, reply = (tokenise(expect(turn.get(key), str, where, shape)) for key in ("user", "system"))
            state = read_state(turn["state"], database.columns, where) if "state" in turn else None
            turns.append(Turn(user, reply, state=(turns[-1].state if turns else {}) if state is None else state))
            check_limits(turns, where)
        dialogs.append((Dialog(str(len(dialogs) + 1), "", turns), raw))
    if not dialogs:
        raise InputError(f"{path}: no dialog found")
    return database, dialogs


def kb_lines(rows: Iterable[Row]) -> list[Tokens]:
    """Rows as (entity, column, value) lines. As in In-Car, a name's own line lists the cells that describe it."""
    lines = []
    for row in rows:
        (first, name), *others = [(column, as_token(cell)) for column, cell in row.items() if cell]
        lines += [[*(cell for _, cell in others), first, name], *([name, column, cell] for column, cell in others)]
    return lines


def own_corpus(folder: Path) -> Corpus:
    files = Files()
    database, dialogs = read_folder(folder, files)
    joiner = Phrases({value: value.replace(" ", "_") for value in database.values()})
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
        if (split := str(raw.get("split", "train")).strip().lower()) not in SPLITS:
            raise InputError(f"{where}: no split '{split}'; choose from train, dev, test")
        splits[split].append(dialog)
    for split in ("test", "dev"):  # a split that no dialog names takes a tenth of the training dialogs
        if not splits[split] and splits["train"]:
            ids = [dialog.id for dialog in splits["train"]]
            chosen = set(random.Random(0).sample(ids, max(1, len(ids) // 10)))
            splits[split] = [dialog for dialog in splits["train"] if dialog.id in chosen]
            splits["train"] = [dialog for dialog in splits["train"] if dialog.id not in chosen]
    if not all(splits.values()):
        raise InputError(f"{folder / 'dialogs.jsonl'}: TTOS needs at least one dialog each for train, dev and test")
    return Corpus(splits, entities, files, database.rows)


# @@DAST@@
# -------------------------------------------------------------------------------------------------------- the demo

DEMO_TARGET = "cafe"
DEMO_DOMAINS = {  # domain -> (its own column, that column's values)
    "cafe": ("speciality", ["coffee", "tea", "cake", "waffles", "juice"]),
    "gym": ("sport", ["yoga", "boxing", "climbing", "rowing", "judo", "tennis"]),
    "shop": ("goods", ["books", "shoes", "toys", "flowers", "records", "hats"]),
    "school": ("subject", ["music", "art", "dance", "maths", "drama", "chess"]),
}
DEMO_PHRASES = {
    "need": ["I need a {domain} for {kind}.", "Any {domain} known for {kind}?", "Find me a {domain} with {kind}, please."],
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
PINS = {  # file -> (its public home, its git blob id; for GloVe, its MD5)
    "camrest/train.txt": (f"{TTOS_REPO}/data/CamRest/train.txt", "53ef9f5557a73ac1d444b689d23bd653e636d167"),
    "camrest/dev.txt": (f"{TTOS_REPO}/data/CamRest/dev.txt", "ba1300adcc734bc742ca416bb8e74fe79690cacb"),
    "camrest/test.txt": (f"{TTOS_REPO}/data/CamRest/test.txt", "71cbdebb075939558ab4e776f252514b534b6d31"),
    "camrest/entities.json": (f"{TTOS_REPO}/data/CamRest/camrest676-entities.json", "cddffd68b7979f7062d8d049b45de60e6e3e843b"),
    "incar/train.txt": (f"{TTOS_REPO}/data/KVR/train.txt", "ff3cc0ffad3af6fc1e15bdf07c2c3032652b9f57"),
    "incar/dev.txt": (f"{TTOS_REPO}/data/KVR/dev.txt", "f98a864b870c998966e491d2ccc8659aa99f98ee"),
    "incar/test.txt": (f"{TTOS_REPO}/data/KVR/test.txt", "a01c62533ac6c6dd6e41c36ec241e632d5e13aab"),
    "incar/entities.json": (f"{TTOS_REPO}/data/KVR/kvret_entities.json", "7876ade8c40a51c2c460aa5573c6358b9c032803"),
    MULTIWOZ_ZIP: (f"{DAMD_REPO}/data/multi-woz/annotated_user_da_with_span_full.json.zip", "91cf7dc9e4a60afead56534b93680104d216795a"),
    "multiwoz/attraction_db.json": (f"{DAMD_REPO}/db/attraction_db.json", "4f5fbc75aea1cb2d41c8da641b8f7baef49f08ad"),
    "multiwoz/hospital_db.json": (f"{DAMD_REPO}/db/hospital_db.json", "82fe62e887d95d78b05c9de5bff3208c55bff8b3"),
    "multiwoz/hotel_db.json": (f"{DAMD_REPO}/db/hotel_db.json", "09729f1d32eef4f1fe94bac5d873ec6189302dcb"),
    "multiwoz/police_db.json": (f"{DAMD_REPO}/db/police_db.json", "dbe208f09942f74c89cdabc8510dae457a0d905f"),
    "multiwoz/restaurant_db.json": (f"{DAMD_REPO}/db/restaurant_db.json", "58ed562b1f87aba62d9e40fa5c909e1ff470a6f2"),
    "multiwoz/taxi_db.json": (f"{DAMD_REPO}/db/taxi_db.json", "6e8f29a4797c17a93c4ea85363a2083996eb1d13"),
    "multiwoz/train_db.json": (f"{DAMD_REPO}/db/train_db.json", "050d9f184809d69d32d5f2f4996905609b176b55"),
    "sgd/schema.json": (f"{SGD_REPO}/train/schema.json", "4d5f81f28d15fbbd3d792dd14afc8e46cefb6e4b"),
    GLOVE: (f"{GLOVE_RELEASE}/glove-wiki-gigaword-50.gz", "c289bc5d7f2f02c6dc9f2f9b67641813"),
} | {
    f"sgd/dialogues_{shard}.json": (f"{SGD_REPO}/train/dialogues_{shard}.json", blob)
    for shard, blob in zip(SGD_SHARD_BLOBS[::2], SGD_SHARD_BLOBS[1::2])
}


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
