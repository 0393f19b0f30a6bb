"""Download a list of URLs with img2dataset, with everything that Curbside's downloader doesn't do turned off.

Usage: img2dataset_download.py URLS FOLDER CONNECTIONS PROCESSES files|webdataset decode|keep
"""

import math
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    os.environ |= {"NO_ALBUMENTATIONS_UPDATE": "1", "WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"}
    from img2dataset import download

    urls, folder, connections, processes, output_format, mode = sys.argv[1:]
    download(
        urls,
        output_folder=folder,
        output_format=output_format,
        processes_count=int(processes),
        thread_count=int(connections) // int(processes),
        # With one shard for each process, none of them waits for another at the end.
        number_sample_per_shard=math.ceil(len(Path(urls).read_text().splitlines()) / int(processes)),
        resize_mode="no",
        skip_reencode=True,
        disable_all_reencoding=mode == "keep",
        compute_hash="sha256" if mode == "decode" else None,
        extract_exif=False,
        disallowed_header_directives=[],
        enable_wandb=False,
    )
