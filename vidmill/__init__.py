"""The client of a vidmill daemon. It needs only NumPy and pyzmq."""

from vidmill.control import Control, ControlError
from vidmill.frame import Frame
from vidmill.subscriber import OutputError, Subscriber
from vidmill.wire import WireError

__all__ = ["Control", "ControlError", "Frame", "OutputError", "Subscriber", "WireError"]
