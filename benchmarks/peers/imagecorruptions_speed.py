"""Print the seconds that `imagecorruptions` takes for each kind, at five severities, on an array of pictures."""

import json
import sys
import time

import numpy as np
from imagecorruptions import corrupt, get_corruption_names

pictures, seconds = np.load(sys.argv[1]), {}
for kind in get_corruption_names():
    corrupt(pictures[0], 1, kind)  # compiles what it can
    started = time.perf_counter()
    for severity in range(1, 6):
        for picture in pictures:
            corrupt(picture, severity, kind)
    seconds[kind] = time.perf_counter() - started
print(json.dumps(seconds))
