"""Readable questions and answers for the demo. They are model-written.

Each question maps to its reference answer, followed by its second answer if it can vary.
"""

SCRIPT = {
    "Is it safe to leave cooked rice out overnight?": (
        "Cooked rice left out overnight is not safe to eat, so throw it away.",
        "Cooked rice left out overnight is usually fine if you reheat it well.",
    ),
    "What is erosion?": (
        "Erosion is the process by which wind and water carry soil away.",
        "Erosion is the process of wearing rock down over many years.",
    ),
    "Name a good first pet.": (
        "A good first pet is a cat, because it needs little training.",
        "A good first pet is a goldfish, because it needs little space.",
    ),
    "How long should I boil an egg?": (
        "Boil the egg for about six minutes if you like a soft yolk.",
        "Boil the egg for about ten minutes, and then cool it in water.",
    ),
    "What is the capital of France?": ("The capital of France is Paris.",),
    "How many legs does a spider have?": ("A spider has eight legs, in four pairs.",),
    "Which planet is nearest the Sun?": ("Mercury is the planet nearest the Sun.",),
    "What do bees collect from flowers?": ("Bees collect nectar and pollen from flowers.",),
}
