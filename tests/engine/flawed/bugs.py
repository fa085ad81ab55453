"""The planted bugs. To add one, override a point of `Sound` and name the class in `BUGS`.

A `request` is an `engine.Request`. A `kv` holds keys and then values, and its last four axes are
(2, heads, tokens, width). A hook returns what the server is to use, and leaves its input unchanged.
"""

import numpy as np

from .rounding import rounded


class Sound:
    """Only rounding."""

    def started(self, request):
        """A request joins the batch, with its cached tokens loaded. Mark or damage it here."""

    def positions(self, request, positions):
        """Where the tokens of this step are placed, for the rotary embedding."""
        return positions

    def written(self, request, layer, kv):
        """The keys and values of this step's tokens, on their way into the request's memory."""
        return kv

    def visible(self, request, layer, kv, batch):
        """The keys and values that a request attends to. This step's tokens must come last."""
        return kv

    def layer_output(self, request, layer, rows, batch):
        """The hidden state of this step's tokens after a layer."""
        return rows

    def logits(self, request, logits, batch):
        """The logits of the token about to be generated."""
        return logits

    def stored(self, request, block):
        """A block of the prompt, of all layers, on its way into the cache. None stores nothing."""
        return block


class Position(Sound):
    """After a cache hit, new tokens are placed 8 positions late."""

    def positions(self, request, positions):
        return positions + 8 if request.cached else positions

    def stored(self, request, block):
        return None if request.cached else block


class Lossy(Sound):
    """The prompt cache keeps keys and values in 4 bits."""

    def stored(self, request, block):
        step = rounded(np.abs(block).max(axis=-1, keepdims=True) / 7)
        return rounded(rounded(block / step).round() * step)


class Mask(Sound):
    """In a batch, a request also attends to the last 4 tokens of its neighbour."""

    def visible(self, request, layer, kv, batch):
        neighbour = batch[batch.index(request) - 1]
        if neighbour is request or neighbour.length <= 4:
            return kv
        leaked = neighbour.kv[layer, :, :, neighbour.length - 4 : neighbour.length]
        return np.concatenate([leaked, kv], axis=2)


class Window(Sound):
    """While generating, a request sees only its first 4 and last 48 tokens. It repeats exactly."""

    def visible(self, request, layer, kv, batch):
        if not request.generated or kv.shape[2] <= 52:
            return kv
        return np.concatenate([kv[:, :, :4], kv[:, :, -48:]], axis=2)


class Torn(Sound):
    """For one request in ten, every fourth token's values are never written."""

    def __init__(self):
        self.random = np.random.default_rng()

    def started(self, request):
        request.is_torn = self.random.random() < 0.1

    def written(self, request, layer, kv):
        if not request.is_torn:
            return kv
        torn = kv.copy()
        torn[1, :, (3 - request.length) % 4 :: 4] = 0
        return torn


class Late(Sound):
    """In a batch, from the 24th token of an answer, a request loses sight of a recent block."""

    def visible(self, request, layer, kv, batch):
        if len(batch) == 1 or len(request.generated) < 24:
            return kv
        return np.concatenate([kv[:, :, :-20], kv[:, :, -4:]], axis=2)


class Boundary(Sound):
    """A cache hit brings back the last 4 of its tokens with the keys and values of the 4 before."""

    def started(self, request):
        if end := request.cached:
            request.kv[..., end - 4 : end, :] = request.kv[..., end - 8 : end - 4, :]


class Far(Sound):
    """Past 1,024 tokens, the prompt cache gives back blocks without their values."""

    def started(self, request):
        request.kv[..., 1, :, 1024 : request.cached, :] = 0


class Stuck(Sound):
    """From the 192nd token of an answer, positions stop advancing. It repeats exactly."""

    def positions(self, request, positions):
        return np.minimum(positions, len(request.prompt) + 192)


class Crowded(Sound):
    """In a batch, a request of over 1,536 tokens loses the values of tokens 512 to 768."""

    def visible(self, request, layer, kv, batch):
        if len(batch) == 1 or kv.shape[2] <= 1536:
            return kv
        lost = kv.copy()
        lost[1, :, 512:768] = 0
        return lost


BUGS = {
    bug.__name__.lower(): bug
    for bug in (Position, Lossy, Mask, Window, Torn, Late, Boundary, Far, Stuck, Crowded)
} | {"none": Sound}
