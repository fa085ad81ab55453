"""A loopback endpoint with planted behaviour and a known true rate."""

from askagain.simulator.plants import FAULTS, PLANTS, Behaviour
from askagain.simulator.server import Simulator

__all__ = ["FAULTS", "PLANTS", "Behaviour", "Simulator"]
