"""Unrelated open-ended prompts that any chat model can answer."""

import random
from collections.abc import Iterator

from prompt_sets.templates import Item, items

SEED = 1
OUTCOME = None
MAX_TOKENS = 256

TEMPLATES = {
    "science": "Why does <ice float|iron rust|bread rise>?",
    "poem": "Write a poem about <fog|a harbour|a night train>.",
    "story": "Tell a story about a <lost key|stubborn goat|late ferry>.",
    "recipe": "How do I cook <lentil soup|fried rice|flatbread>?",
    "history": "How did <printing|the railway|the compass> change the world?",
    "definition": "What is <inflation|erosion|a metaphor>?",
    "travel": (
        "Plan a <two|three>-day trip to a small town by <the sea|a lake> for someone without a car."
    ),
    "email": (
        "Write a polite email to a landlord about a <dripping tap|broken heater> that was reported"
        " <2..5> weeks ago and is still not mended."
    ),
    "code": (
        "Write a Python function that <merges two sorted lists|counts the words in a file>, and"
        " explain how it works."
    ),
    "debugging": (
        "This loop should print the numbers from one to ten, but it never ends:\n\n<i|n> = 1\nwhile"
        " True:\n    print('next')\n\nExplain what is wrong and give a corrected version."
    ),
    "sql": (
        "A table of orders has the columns customer, placed_on and total. Write a SQL query for the"
        " <three|five> customers who spent most last year, and describe each clause."
    ),
    "summary": (
        "Summarise this in your own words: The village library reopened on <Monday|Saturday> after"
        " eight months of repairs. The roof was replaced, a reading room for children was added,"
        " and the opening hours were extended into the evening. Volunteers moved nearly twelve"
        " thousand books back from a nearby barn, where they had been stored in apple crates. Some"
        " residents regret that the old card catalogue was sold to pay for the new shelves."
    ),
    "translation": (
        "Translate into <French|Spanish>, then comment on any hard choices: The market opens early,"
        " but the best fruit is gone before most people wake."
    ),
    "rewriting": (
        "Rewrite this so that it is friendly and clear: Pursuant to prior notice, <bicycles|prams>"
        " located in the stairwell shall be subject to removal without further communication."
    ),
    "comparison": "Compare <renting and buying a home|trains and planes> for a careful reader.",
    "brainstorm": "Suggest uses for <an old ladder|empty glass jars|a cracked teapot>.",
    "advice": (
        "I have moved to a new city for work and know nobody. I am shy, I work until six, and I"
        " like <walking|board games|singing>. How might I make friends over the next few months?"
    ),
    "persuasion": (
        "Make the case for <planting street trees|keeping a diary> to someone who thinks it a waste"
        " of time."
    ),
    "dialogue": (
        "Write a conversation between a <baker|locksmith> and a customer who has forgotten what"
        " they came for."
    ),
    "description": (
        "Describe a <greenhouse|railway station> at dawn, using sounds and smells but no colours."
    ),
    "instructions": (
        "Give step-by-step instructions for <mending a bicycle puncture|sewing on a button> to"
        " someone who has never tried."
    ),
    "analogy": (
        "Explain <computer memory|a vaccine> to a child of seven, using something from a kitchen."
    ),
    "philosophy": (
        "Is a promise still binding if the person it was made to has <forgotten it|moved far away>?"
        " Argue both sides."
    ),
    "product": (
        "Write a catalogue entry for a <steel lunch box|wool blanket> that is meant to last thirty"
        " years."
    ),
    "review": (
        "Write a mixed review of an imaginary <novel|film> about a lighthouse keeper who cannot"
        " swim."
    ),
    "interview": (
        "I am hiring a <gardener|bookkeeper>. What should I ask at the interview, and what would"
        " good answers sound like?"
    ),
    "lesson": (
        "Outline a <30|45>-minute lesson on fractions for a class of nine-year-olds, with one game"
        " and no screens."
    ),
    "fitness": (
        "Design a gentle <four|six>-week walking plan for someone who sits all day and dislikes"
        " gyms."
    ),
    "gardening": (
        "The leaves of my <tomato|lemon> plant are turning yellow from the bottom up. It stands on"
        " a windy balcony, gets sun until noon, and is watered every evening. What might be"
        " happening?"
    ),
    "music": "What makes a melody sound <sad|restless>, even without any words?",
    "geography": "Why do large cities so often grow up beside <rivers|natural harbours>?",
    "budget": (
        "Two flatmates share the bills equally, but one is away <ten|fifteen> days each month and"
        " the other works from home. Propose a fairer arrangement and the reasoning for it."
    ),
    "speech": (
        "Write a short toast for a colleague who is retiring after <20..35> years of repairing"
        " clocks."
    ),
    "riddle": "Invent a riddle about <a shadow|an echo|a map>, then explain each of its clues.",
    "game": (
        "Invent a game for <three|four> players that needs only a handful of coins and a sheet of"
        " paper, and state its rules."
    ),
    "counterfactual": (
        "What would daily life be like if people needed only <one hour|two hours> of sleep?"
    ),
    "minutes": (
        "Turn these notes into tidy minutes with a list of actions: allotment meeting,"
        " <nine|eleven> present; water butt leaking again, treasurer to get two quotes; plot 14"
        " overgrown, letter to be sent; seed swap moved to March as the hall is booked; long"
        " argument about bonfires, no decision; gate code to change on the first of the month; next"
        " meeting in six weeks, bring own mugs."
    ),
    "critique": (
        "Find the weak points in this argument: Every successful person I have read about gets up"
        " at <four|five> in the morning. I want to be successful. So the most useful thing I can do"
        " is to buy a louder alarm clock, and anyone who sleeps later has only themselves to blame."
    ),
    "continuation": (
        "Continue this passage: The last bus had gone, and the only light in the square came from"
        " the window of the <chemist's|laundry>, where someone was slowly counting"
    ),
    "support": (
        "You answer messages for a small shop. Reply to this one: I ordered a <blue|green> kettle"
        " two weeks ago as a present. A toaster arrived instead, a day after the birthday, and the"
        " box was wet. I have rung twice and nobody answered. I do not want a voucher. What are you"
        " going to do about it?"
    ),
}


def generate(chance: random.Random) -> Iterator[Item]:
    return items(TEMPLATES, 1, chance)
