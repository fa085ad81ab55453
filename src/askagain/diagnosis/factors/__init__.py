"""What a difference between answers may go with, one module each. They do no I/O."""

from askagain.diagnosis.factors.cache import Cache
from askagain.diagnosis.factors.factor import Factor
from askagain.diagnosis.factors.length import Length
from askagain.diagnosis.factors.load import Load
from askagain.diagnosis.factors.logprobs import Logprobs
from askagain.diagnosis.factors.neighbours import Neighbours
from askagain.diagnosis.factors.prefix import Prefix
from askagain.diagnosis.factors.previous import Previous
from askagain.diagnosis.factors.rows import Rows
from askagain.diagnosis.factors.sampling import Sampling
from askagain.diagnosis.factors.stream import Stream

FACTORS: dict[str, Factor] = {
    factor.code: factor
    for factor in (
        Sampling(),
        Cache(),
        Previous(),
        Logprobs(),
        Stream(),
        Rows(),
        Load(),
        Neighbours(),
        Prefix(),
        Length(),
    )
}
"""In the order in which they are tried. One comes after those that may explain it."""
