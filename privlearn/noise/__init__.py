"""Differential privacy by noise, with its cost as a 1-Wasserstein distance."""

from privlearn._core.accounting.ledger import Ledger
from privlearn.noise._calibration import gaussian_sigma
from privlearn.noise._frame_mechanism import FrameMechanism
from privlearn.noise._group_aggregator import GroupAggregator
from privlearn.noise._mechanisms import GaussianMechanism, LaplaceMechanism
from privlearn.noise._parameters import NoiseParameters
from privlearn.noise._randomized_response import RandomizedResponse
from privlearn.noise._synthesizer import Synthesizer

__all__ = [
    "FrameMechanism",
    "GaussianMechanism",
    "GroupAggregator",
    "LaplaceMechanism",
    "Ledger",
    "NoiseParameters",
    "RandomizedResponse",
    "Synthesizer",
    "gaussian_sigma",
]
