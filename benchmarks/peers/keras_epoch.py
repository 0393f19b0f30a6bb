"""The unit of the training targets: one pass of a typical Keras sign classifier over GTSRB, already in memory.

Usage: keras_epoch.py GTSRB_TRAIN_CSV. Prints the seconds that the pass took.
"""

import csv
import os
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image


def main(table):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras
    from keras import layers

    rows = list(csv.DictReader(table.open()))
    images = np.stack([Image.open(table.parent / row["path"]).resize((50, 50)) for row in rows]) / np.float32(255)
    signs = np.array([int(row["sign"]) for row in rows])
    network = keras.Sequential([keras.Input((50, 50, 3))])
    for filters in (32, 64, 128):
        for _ in range(2):
            network.add(layers.Conv2D(filters, 3, padding="same", activation="relu"))
            network.add(layers.BatchNormalization())
        network.add(layers.MaxPooling2D())
    for layer in (layers.Flatten(), layers.Dense(1024, "relu"), layers.Dropout(0.5), layers.Dense(43, "softmax")):
        network.add(layer)
    network.compile("adam", "sparse_categorical_crossentropy")
    started = time.perf_counter()
    network.fit(images, signs, batch_size=48, verbose=0)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
