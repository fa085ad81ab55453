"""Short problems with a numeric answer."""

import random
from collections.abc import Iterator

from prompt_sets.templates import Item, items

SEED = 3
OUTCOME = "number"
MAX_TOKENS = 512

TEMPLATES = {
    "product": "What is <123..987> times <23..98>?",
    "remainder": "What is the remainder when <10000..99999> is divided by <13..47>?",
    "percentage": (
        "A coat costs <80..240> euros. Its price rises by <10..30>% and then falls by <10..30>%."
        " What does it cost now?"
    ),
    "fractions": "Add <1..4>/<5..9> and <1..6>/<7..12>, and give the sum as a fraction.",
    "equation": "Solve for x: <5..9>x + <11..60> = <2..4>x - <11..60>.",
    "system": (
        "Two adults and three children pay <41..55> euros to enter a museum. Three adults and one"
        " child pay <40..50> euros. What does one adult pay?"
    ),
    "speed": (
        "A cyclist rides <20..60> km at <15..20> km/h, rests for <10..40> minutes, and rides home"
        " along the same road at <21..30> km/h. How many minutes does the whole outing take, to the"
        " nearest minute?"
    ),
    "work": (
        "One pump empties a pond in <3..8> hours and another in <9..15> hours. How many hours do"
        " they need together, to two decimal places?"
    ),
    "area": (
        "A lawn is <12..30> m by <8..11> m. A path <1..3> m wide runs all round the outside of it."
        " What is the area of the path in square metres?"
    ),
    "angles": (
        "What is each interior angle, in degrees, of a regular polygon with <9|12|15|18|20|24>"
        " sides?"
    ),
    "mean": (
        "A weather station measured these daily rainfalls in millimetres: <0..30>, <0..30>,"
        " <0..30>, <0..30>, <0..30>, <0..30>, <0..30>, <0..30>, <0..30> and <0..30>. The highest"
        " and the lowest readings are thrown away as unreliable. What is the mean of the rest?"
    ),
    "probability": (
        "A bag holds <3..7> red and <4..9> white marbles. Two are drawn without replacement. What"
        " is the probability that they have the same colour?"
    ),
    "counting": "In how many ways can a committee of <3..5> be chosen from <9..14> people?",
    "sequence": (
        "A sequence starts at <2..20>, and each term is <3..9> more than the one before. What is"
        " the sum of its first <15..40> terms?"
    ),
    "divisor": "What is the least common multiple of <24..96> and <30..120>?",
    "interest": (
        "Savings of <1000..5000> euros earn <2..6>% a year, compounded yearly. How much interest"
        " has been earned after <3..5> years, to the nearest euro?"
    ),
    "units": (
        "A tap drips <2..9> millilitres every <10|15|20|30> seconds. How many litres does it lose"
        " in a week?"
    ),
    "mixture": (
        "A cook has <2..6> litres of brine that is <4..9>% salt, and stirs in <1..4> litres that is"
        " <12..20>% salt. What percentage of the mixture is salt, to one decimal place?"
    ),
    "base": "Write the binary number 1<0|1><0|1><0|1><0|1><0|1><0|1><0|1><0|1>1 in decimal.",
    "timetable": (
        "A night ferry leaves at <19..23>:<10..55> and is due to dock at 0<5..8>:<10..55> the next"
        " morning, in the same time zone. Fog holds it outside the harbour for <15..50> minutes,"
        " and it has already lost <5..20> minutes in loading. For how many minutes after the"
        " scheduled departure do the passengers wait to dock?"
    ),
}


def generate(chance: random.Random) -> Iterator[Item]:
    return items(TEMPLATES, 2, chance, " End with a line of the form 'Answer: number'.")
