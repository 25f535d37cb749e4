from tests.publish.rig import endpoint, ipc

__all__ = ["endpoint", "ipc"]
