"""CleanVision's search for exact and near duplicates, on every core."""

import os

from protocol import play


def load(scratch, alone):
    from cleanvision import Imagelab

    def answer(files):
        lab = Imagelab(filepaths=files, verbose=False)
        lab.find_issues({"exact_duplicates": {}, "near_duplicates": {}}, n_jobs=os.cpu_count(), verbose=False)
        return lab.issues

    return answer


play(load)
