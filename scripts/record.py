"""The commands behind the papers' tables, and their record, docs/results.jsonl."""

import json
from pathlib import Path
from typing import Any

import data
from extras import dast_plus, ttos_plus

ROOT = Path(__file__).resolve().parent.parent
RECORD = ROOT / "docs" / "results.jsonl"
Results = dict[str, dict[str, Any]]  # command -> its line of the record

CORPORA = {"camrest": "CamRest", "incar": "In-Car"}
SEEDS = {"camrest": range(10), "incar": range(3)}
ABLATION_SEEDS = range(3, 8)  # five of CamRest's
PLUS_SEEDS = {"camrest": range(3), "incar": range(1)}
MECHANISM_SEEDS = range(3)  # of CamRest
WITHOUT_DP = " --teachers kb"
WITHOUT_KB = " --teachers dp"
KD = " --distill kd"
CONTROL = " --distill kd --alpha 0"  # the student of `--alpha 0`, without training discriminators
PLACEBO = " --teachers placebo"
AUTHORS_GAN = " --alpha 8 --gan-lr 5e-4"  # their code has this rate, and sums L_G over a batch of 8
TABLE_5 = {  # TTOS's ablations, and their BLEU and entity F1 in the paper
    WITHOUT_DP: {"camrest": (19.56, 60.66), "incar": (17.02, 54.69)},
    WITHOUT_KB: {"camrest": (19.98, 59.88), "incar": (17.11, 52.96)},
    KD: {"camrest": (19.79, 60.10), "incar": (16.95, 53.74)},
}

TARGETS = {"MultiWOZ": data.MULTIWOZ, "Schema-Guided": data.SGD_TARGETS}
METHODS = ("dast", "maml", "transfer")
HOTEL_SEEDS = range(3)
AUTHORS_WEIGHTS = " --weights author"
VARIANT_TARGETS = ("restaurant", "hotel")
PLUS, DEV_TARGETS, IDEA_DRAWS = " --recipe plus", ("restaurant", "train"), 2
TABLE_4_SHOTS = (20, 100, 200, 400)
# The most shots of each domain that leave 50 dialogs for the test.
TABLE_4_MOST = {"attraction": 100, "restaurant": 1261, "train": 295, "hotel": 586}


def ttos_job(dataset: str, seed: int, flags: str = "") -> str:
    command = f"python ttos.py --dataset {dataset}"
    if seed:
        command += f" --seed {seed}"
    return command + flags


def dast_job(target: str, method: str, flags: str = "", order: int = 1) -> str:
    """The first order takes half the time of the second, which is dast.py's default."""
    command = f"python dast.py --target {target}"
    if method != "dast":
        command += f" --method {method}"
    if order == 1 and method != "transfer":
        command += " --order 1"
    return command + flags


def hotel_pair(seed: int) -> tuple[str, str]:
    flags = f" --seed {seed}" if seed else ""
    return dast_job("hotel", "dast", flags), dast_job("hotel", "maml", flags)


def table_4_job(target: str, method: str, shots: int) -> str:
    return dast_job(target, method, f" --shots {min(shots, TABLE_4_MOST[target])} --runs 3")


def ttos_idea_job(idea: str) -> str:
    """S# alone, by `--recipe plus` less one idea."""
    return ttos_job("camrest", 0, f"{PLUS} --scst-epochs 0 --gan-epochs 0 --{idea} 0")


def dast_idea_job(target: str, idea: str) -> str:
    """The gain of `--rehearse` is too small for a few draws to show, so it gets all ten."""
    draws = "" if idea == "rehearse" else f" --runs {IDEA_DRAWS}"
    return dast_job(target, "dast", f"{PLUS}{draws} --{idea} 0")


def mended_pair(target: str) -> list[str]:
    """`plus` with the inner rate and the teacher of `paper`, and with its own."""
    own = dast_job(target, "dast", f"{PLUS} --seed 1")  # seed 0's run is of an earlier commit
    return [f"{own} --inner-lr 0.015 --weights paper --l2=-20", own]


def with_control(dataset: str, seeds: range) -> list[list[str]]:
    return [[ttos_job(dataset, seed), ttos_job(dataset, seed, CONTROL)] for seed in seeds]


DEFAULT_HOTEL = dast_job("hotel", "dast", order=2)
# The runs that docs/mechanisms.md alone reads.
FROM_RANDOM = ttos_job("camrest", 0, " --epochs 0 --scst-epochs 3 --gan-epochs 0 --teachers dp")
PAPERS_L2 = dast_job("restaurant", "dast", " --l2 0.01 --epochs 2 --runs 1")
WEAKER_L2 = [dast_job("restaurant", "dast", f" --l2={l2}") for l2 in (-5, -1.5)]
SECOND_ORDER = dast_job("restaurant", "maml", " --epochs 4 --runs 1", order=2)
MANY_SHOTS = dast_job("restaurant", "dast", " --shots 400 --runs 1")

PROBED = [  # these runs' lines have the figures of scripts/probe.py
    *(ttos_job("camrest", seed) for seed in MECHANISM_SEEDS),
    *(dast_job(target, method) for target in DEV_TARGETS for method in ("dast", "maml")),
    PAPERS_L2,
    *WEAKER_L2,
    SECOND_ORDER,
]
BY_PASSES = [  # and these have the curves of scripts/efficiency.py
    dast_job(target, method)
    for target in data.MULTIWOZ
    for method in METHODS
    if target not in DEV_TARGETS
]

MULTIWOZ_GROUPS = [
    [DEFAULT_HOTEL],
    *([dast_job(target, method)] for method in METHODS for target in data.MULTIWOZ),
    *([job] for seed in HOTEL_SEEDS for job in hotel_pair(seed)),
    *([dast_job(target, "dast", AUTHORS_WEIGHTS)] for target in VARIANT_TARGETS),
]
# A table -> groups of commands. A group's first command trains what the rest share.
JOBS: dict[str, list[list[str]]] = {
    "ttos-1": with_control("camrest", SEEDS["camrest"]),
    "ttos-2": with_control("incar", SEEDS["incar"]),
    "ttos-5": [
        [ttos_job("camrest", seed, flags) for flags in ("", *TABLE_5, PLACEBO, AUTHORS_GAN)]
        for seed in ABLATION_SEEDS
    ],
    "dast-1": MULTIWOZ_GROUPS,
    "dast-2": MULTIWOZ_GROUPS,
    "dast-3": [[dast_job(target, method) for target in data.SGD_TARGETS] for method in METHODS],
    "dast-4": [
        [dast_job(target, method), *(table_4_job(target, method, shots) for shots in TABLE_4_SHOTS)]
        for target in TABLE_4_MOST
        for method in ("maml", "dast")
    ],
    "mechanisms": [
        *with_control("camrest", MECHANISM_SEEDS),
        [dast_job("restaurant", "dast"), MANY_SHOTS],
        *([job] for job in (*PROBED, FROM_RANDOM)),
    ],
    "plus": [
        *([ttos_job(name, seed, PLUS)] for name, seeds in PLUS_SEEDS.items() for seed in seeds),
        *([dast_job(target, "dast", PLUS)] for target in data.MULTIWOZ),
        [dast_job(target, "dast", PLUS) for target in data.SGD_TARGETS],
    ],
    "plus-ideas": [
        *([ttos_idea_job(idea)] for idea in ttos_plus.PLUS),
        *(
            [dast_job(target, "dast", PLUS), *(dast_idea_job(target, i) for i in dast_plus.PLUS)]
            for target in DEV_TARGETS
        ),
        *([job] for target in DEV_TARGETS for job in mended_pair(target)),
    ],
    "demo": [  # seconds, to try the machinery
        [ttos_job("demo", 0, " --max-steps 3" + flags) for flags in ("", KD)],
        [dast_job("demo", "dast", " --max-steps 2 --runs 1", order=2)],
    ],
}


def read(path: Path = RECORD) -> Results:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {result["command"]: result for result in map(json.loads, filter(None, lines))}


def draws_of(results: Results, command: str) -> list[dict[str, float]]:
    """The scores of each draw of a DAST run, or none if it is not recorded."""
    if command not in results:
        return []
    run = results[command]
    return run["scores"][run["config"]["method"]]["runs"]


def append(path: Path, line: dict[str, Any]) -> None:
    """With five digits of each figure, and in one write, so that processes do not interleave."""
    rounded = json.loads(json.dumps(line), parse_float=lambda text: float(f"{float(text):.5g}"))
    with open(path, "ab", buffering=0) as file:
        file.write(json.dumps(rounded, separators=(",", ":")).encode() + b"\n")
