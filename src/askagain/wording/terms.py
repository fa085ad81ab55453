"""The few terms that a report uses, each with the sentence that explains it where it first appears.

docs/concepts.md explains them at length.
"""

from askagain.render.summary import Term

TERMS = (
    Term(
        r"logprobs?",
        "Logprobs",
        "are the logarithms of the probabilities that the model gives to each possible next token."
        " They show a change in the computation before the text does.",
    ),
    Term(
        r"rounding",
        "Rounding",
        "is harmless noise. A server adds its numbers in another order when it batches or caches"
        " requests, which moves the results slightly and can tip a close choice between two words.",
    ),
    Term(
        r"gaps?",
        "The gap",
        "is the size of the difference between two computations of the same answer.",
    ),
    Term(
        r"nats",
        "Nats",
        "are the unit of a logprob: a change of 0.1 nats changes a probability by about 10%.",
    ),
    Term(
        r"reread(ing|s)?",
        "Rereading",
        "sends an answer back to the idle server as part of a prompt, so that it computes the"
        " logprobs of the same tokens a second time.",
    ),
    Term(
        r"near tie",
        "A near tie",
        "is a choice between two tokens that were almost equally likely, so that rounding can tip"
        " it.",
    ),
    Term(
        r"outcomes?",
        "An outcome",
        "is the part of an answer that matters, such as its final number or its tool call.",
    ),
    Term(r"flake[sd]?", "To flake", "is to pass on some tries and fail on others."),
    Term(
        r"KL",
        "KL",
        "is the Kullback–Leibler divergence between two distributions of the next token. Only the"
        " likeliest tokens are known, so the true figure may be higher.",
    ),
    Term(
        r"p [=<] 0",
        "p",
        "is at most how often chance alone would give so clear a result. It allows for stopping as"
        " soon as the result was clear.",
    ),
)
TERMS_FOR_MAINTAINERS = tuple(
    term for term in TERMS if term.name in ("Rounding", "The gap", "Rereading")
)
"""Those that are askagain's own. An engine's maintainers know the others."""
