"""Hide a sensitive attribute under a total-variation limit, proven or measured."""

from privlearn.tv._channel import ChannelResult, channel_path, optimal_channel
from privlearn.tv._eraser import AttributeEraser
from privlearn.tv._privatizer import TVPrivatizer
from privlearn.tv._utilities import list_utilities, register_utility

__all__ = [
    "AttributeEraser",
    "ChannelResult",
    "TVPrivatizer",
    "channel_path",
    "list_utilities",
    "optimal_channel",
    "register_utility",
]
