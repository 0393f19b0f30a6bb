from curbside.progress import Progress


class RecordedProgress(Progress):
    """Keeps the stage, count and total of each call to `advance`."""

    def __init__(self):
        self.calls = []

    def advance(self, stage, done, total):
        self.calls.append((stage, done, total))
