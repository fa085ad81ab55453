"""A simulated LLM endpoint on loopback, with a known true rate of differing answers.

A plant is a behaviour that is switched on deliberately, such as varying under load, so that a test
knows what askagain should find.
"""

from askagain.simulator.plants import FAULTS, PLANTS, Behaviour
from askagain.simulator.server import Simulator

__all__ = ["FAULTS", "PLANTS", "Behaviour", "Simulator"]
