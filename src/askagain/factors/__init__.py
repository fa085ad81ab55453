"""What a difference between answers may go with, one module each. They do no I/O."""

from askagain.factors.cache import Cache
from askagain.factors.factor import Factor
from askagain.factors.length import Length
from askagain.factors.load import Load
from askagain.factors.logprobs import Logprobs
from askagain.factors.neighbours import Neighbours
from askagain.factors.prefix import Prefix
from askagain.factors.previous import Previous
from askagain.factors.sampling import Sampling
from askagain.factors.stream import Stream

FACTORS: dict[str, Factor] = {
    factor.code: factor
    for factor in (
        Sampling(),
        Cache(),
        Logprobs(),
        Stream(),
        Previous(),
        Load(),
        Neighbours(),
        Prefix(),
        Length(),
    )
}
"""In the order in which they are tried. One comes after those that may explain it."""
