"""Problems that take long reasoning to reach a numeric answer."""

import random
from collections.abc import Iterator

from prompt_sets.templates import Item, items

SEED = 4
OUTCOME = "number"
MAX_TOKENS = 4096

_LEDGER = " ".join(
    f"On day {day}, <5..40> crates arrive and <5..30> leave." for day in range(1, 15)
)
_ROADS = ", ".join(
    f"{a}-{b} <2..19>"
    for a, b in [
        "AB",
        "AC",
        "AD",
        "BC",
        "BE",
        "CD",
        "CE",
        "CF",
        "DF",
        "EF",
        "EG",
        "FG",
        "FH",
        "GH",
        "GI",
        "HI",
    ]
)
_GOODS = "; ".join(f"item {number} weighs <3..14> and is worth <10..60>" for number in range(1, 9))
_ROWS = "; ".join(["(<0..9>, <0..9>, <0..9>, <0..9>)"] * 4)

TEMPLATES = {
    "iteration": (
        "Start with <100..999>. If the number is even, halve it; otherwise triple it and add one."
        " What is the number after <25..35> steps?"
    ),
    "recurrence": (
        "Let a(1) = <1..9>, a(2) = <1..9>, and a(n) = (<2..5> a(n-1) + <2..7> a(n-2)) mod"
        " <83|89|97>. Find a(<20..26>)."
    ),
    "ledger": (
        f"A warehouse starts with <400..600> crates. {_LEDGER} At the end of every third day a"
        " tenth of the stock, rounded down, is written off. How many crates are left at the end of"
        " day 14?"
    ),
    "route": (
        f"Nine towns are joined by two-way roads with these lengths: {_ROADS}. How long is the"
        " shortest route from A to I that passes through D?"
    ),
    "knapsack": (
        f"A pack carries a weight of at most <25..35>. There is one of each of these: {_GOODS}."
        " What is the greatest total worth that fits?"
    ),
    "determinant": f"Find the determinant of the 4 by 4 matrix with the rows {_ROWS}.",
    "primes": "What is the sum of all the primes between <100..140> and <240..300>?",
    "change": "In how many ways can <40..70> cents be paid with coins of 2, 5, 10 and 20 cents?",
    "loan": (
        "A loan of <3000..6000> euros grows by <1..2>% at the start of each month, rounded to the"
        " nearest cent, and <200..240> euros are repaid at the end of each month. What is owed"
        " after 12 months?"
    ),
    "lattice": (
        "A robot walks from (0, 0) to (<6..8>, <6..8>), one unit right or up at a time. It may not"
        " visit (<1..3>, <1..3>) or (<4..5>, <3..5>). How many routes are there?"
    ),
    "dice": (
        "Four fair six-sided dice are thrown, and the lowest is set aside. In how many of the 1296"
        " outcomes do the other three add up to exactly <9..15>?"
    ),
    "queue": (
        "A workshop has two mechanics. Jobs arrive at minutes 0, <1..5>, <6..10>, <11..15>,"
        " <16..20>, <21..25>, <26..30>, <31..35> and <36..40>, and take <8..25>, <8..25>, <8..25>,"
        " <8..25>, <8..25>, <8..25>, <8..25>, <8..25> and <8..25> minutes in that order. Each job"
        " goes, in order of arrival, to whichever mechanic is free first. For how many minutes in"
        " total do the jobs wait before they are started?"
    ),
}


def generate(chance: random.Random) -> Iterator[Item]:
    ending = " Show every step, check the result, and end with a line of the form 'Answer: number'."
    return items(TEMPLATES, 2, chance, ending)
