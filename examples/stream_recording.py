"""Track a ball with the shipped regressor.

python examples/stream_recording.py [RECORDING]

A recording that states no size is taken as 640x480. Without one, a ball is generated.
"""

import sys

import numpy as np

import neurodeploy as nd
from neurodeploy.models.generators import bouncing_ball


def main() -> None:
    if len(sys.argv) > 1:
        chunks = nd.iter_events(sys.argv[1])
    else:
        chunks = iter(np.array_split(bouncing_ball(seed=7, steps=500)[0], 10))

    stream = nd.compile("regressor").stream()
    for events in chunks:
        size = getattr(events, "sensor", None) or (640, 480)
        positions = stream.push(events)  # one for each millisecond that these events complete
        if len(positions):
            x, y = positions[-1] * size
            print(f"t = {stream.last.t_us[-1]} us: x = {x:.0f}, y = {y:.0f}")
    stream.flush()


if __name__ == "__main__":
    main()
