"""Read the newest frames with no copy: python borrow.py CAMERA OUTPUT FRAMES"""

import sys

from vidmill import Subscriber

camera, output, frames = sys.argv[1:]
with Subscriber(camera, output) as subscriber:
    for _ in range(int(frames)):
        with subscriber.borrow(timeout=30) as frame:
            print(f"seq {frame.seq}: {frame.image.nbytes} bytes, sum {frame.image.sum()}")
