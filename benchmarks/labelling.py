"""Measure how well active learning and Review work on simulated answers, and time the labelling app.

Usage: labelling.py DATA [--only curve review keys million large] [--keep DIR] [--tuning]
                         [--workspace DIR [--backbone NAME]]

`large` runs only on a --workspace, such as one that large_workspace.py has built, and adds the task `benchmark` to it.
"""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

from curbside import Settings, Workspace
from curbside.labelling.label_store import LabelStore
from curbside.labelling.work_queue import WorkQueue
from curbside.pipelines.label import open_session
from curbside.pipelines.store import Store
from curbside.progress import SILENT

from piles import phone_photos
from synthetic import synthetic_workspace
from timing import CURBSIDE
from triage import listings

LABELS_PER_FIT, DECISIONS, SEEDS = 10, 300, 5
REPORTED_DECISIONS = (50, 100, 150, 200, 300)


class Simulation:
    """Runs the app's work queue and head on views with numbered classes, so that triage and class names can't help."""

    def __init__(self, data, scratch, tuning):
        table = listings(data).with_columns(truth=pl.when(usable="yes").then("view").otherwise(pl.lit("unusable")))
        Workspace(scratch / "listings").add(table.select("path", "listing", "truth", "unseen"))
        session = open_session(Store(scratch / "listings", SILENT), Settings())
        self.task = session.edit("nine", lambda task: task.with_classes(dict.fromkeys("012345678", "")))
        session.embed_all(SILENT)
        self.corpus, self.photos = session.corpus, session.corpus.pool.photos
        self.truth = self.photos["field:truth"].rank("dense").to_numpy().astype(int) - 1
        self.unseen, self.tuning = (self.photos["field:unseen"] == "true").to_numpy(), tuning

    def start(self, seed):
        """Forget all labels, and draw this seed's photos to label: nine tenths of the listings that aren't scored."""
        listing = self.photos["field:listing"].rank("dense").to_numpy()
        self.scored = ~self.unseen & (listing % SEEDS == seed) if self.tuning else self.unseen
        is_listing_drawn = np.random.default_rng(seed).random(listing.max() + 1) < 0.9
        self.in_scope = ~self.unseen & ~self.scored & is_listing_drawn[listing]
        self.corpus.label_store, self.corpus.learners = LabelStore(self.photos), {}
        self.corpus.in_scope = lambda _: self.in_scope

    def answer(self, rows, truth):
        """Label these rows from `truth`, and return the refitted learner."""
        labels = self.photos[rows].select("content", value=pl.Series(truth[rows]).cast(pl.String))
        constants = {"id": 0, "task": "nine", "source": "person", "screen": "queue"}
        self.corpus.label_store.replay(
            labels.with_columns(**{name: pl.lit(value) for name, value in constants.items()})
        )
        return self.corpus.refit(self.task)

    def accuracy(self, rows):
        """Label these rows correctly, and return the refitted head's accuracy on the scored photos."""
        return (self.answer(rows, self.truth).suggestions.classes[:, 0] == self.truth)[self.scored].mean()


def curve(data, scratch, arguments):
    """Print and plot accuracy against the number of labels, for the work queue and for a random order."""
    simulation = Simulation(data, scratch, arguments.tuning)
    curves, fully_labelled = {"the queue": [], "random order": []}, []
    corpus, task = simulation.corpus, simulation.task
    for seed in range(SEEDS):
        simulation.start(seed)
        fully_labelled.append(simulation.accuracy(np.flatnonzero(simulation.in_scope)))
        simulation.start(seed)
        order = np.random.default_rng(seed).permutation(np.flatnonzero(simulation.in_scope))[:DECISIONS]
        curves["random order"].append([simulation.accuracy(rows) for rows in order.reshape(-1, LABELS_PER_FIT)])
        simulation.start(seed)
        corpus.refit(task)
        queue = WorkQueue()
        curves["the queue"].append(
            [
                simulation.accuracy(queue.next_photos(corpus, task, "", [], LABELS_PER_FIT))
                for _ in range(0, DECISIONS, LABELS_PER_FIT)
            ]
        )
    print(f"every label (about {simulation.in_scope.sum()}): {np.mean(fully_labelled):.1%}")
    figure, decisions = (
        Figure(figsize=(6.4, 3.6), layout="tight"),
        np.arange(LABELS_PER_FIT, DECISIONS + 1, LABELS_PER_FIT),
    )
    axes = figure.add_subplot(xlabel="decisions", ylabel="accuracy on other listings, %", ylim=(70, 96))
    axes.axhline(100 * np.mean(fully_labelled), color="grey", linestyle="--", label="every label")
    for name, runs in curves.items():
        runs = 100 * np.array(runs)
        axes.plot(decisions, runs.mean(0), label=name)
        axes.fill_between(decisions, runs.min(0), runs.max(0), alpha=0.15)
        for count in REPORTED_DECISIONS:
            scores = runs[:, count // LABELS_PER_FIT - 1]
            print(f"{name}, {count} decisions: {scores.mean():.1f} ({scores.min():.1f}–{scores.max():.1f})")
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(scratch / "labelling.png", dpi=110)


def review(data, scratch, arguments):
    """Corrupt 5% of the labels, and print how many of those Review ranks in its first tenth."""
    simulation, caught = Simulation(data, scratch, arguments.tuning), []
    for seed in range(SEEDS):
        simulation.start(seed)
        rows, random, truth = np.flatnonzero(simulation.in_scope), np.random.default_rng(seed), simulation.truth.copy()
        flipped = random.choice(rows, len(rows) // 20, replace=False)
        truth[flipped] = (truth[flipped] + random.integers(1, 9, len(flipped))) % 9
        caught.append(np.isin(flipped, simulation.answer(rows, truth).suspect_rows[: len(rows) // 10]).mean())
    print(f"flipped labels in the first tenth of review: {np.mean(caught):.1%} ({min(caught):.1%}–{max(caught):.1%})")


@contextmanager
def running_app(task, workspace, *options):
    """Run `curbside label` in another process, and yield its address and its process id."""
    command = [CURBSIDE, "label", task, "--port", "0", "-w", workspace, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as app:
        try:
            yield app.stdout.readline().decode().strip(), app.pid
        finally:
            app.kill()


TIMED_KEY = """([code, key]) => new Promise((done) => {
  const shown = () => document.querySelector('.photo-editor')?.dataset.photo;
  const [before, started] = [shown(), performance.now()];
  document.body.dispatchEvent(new KeyboardEvent('keydown', { code, key, bubbles: true }));
  const finish = () => done(performance.now() - started);
  const check = () => (shown() && shown() !== before ? setTimeout(finish) : requestAnimationFrame(check));
  requestAnimationFrame(check);
})"""


VIEW_KEYS = [(f"Key{letter}", letter.lower()) for letter in "QWEASDZXC"]
CLASS_KEYS = [(f"Digit{digit}", digit) for digit in "123"]


def measure_key_latency(url, presses, keys=VIEW_KEYS):
    """Describe the time from a key press to the end of the frame with the next photo, at three keys a second."""
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page()
        page.goto(url)
        page.wait_for_selector(".photo-editor")
        times = []
        for press in range(presses):
            time.sleep(0.33)
            times.append(page.evaluate(TIMED_KEY, keys[press % len(keys)]))
    return "median {:.0f} ms, 95th percentile {:.0f} ms".format(*np.percentile(times, [50, 95]))


def keys(data, scratch, arguments):
    """Print the key latency on small and large photos, while the background threads are embedding them."""
    phone = phone_photos(data, scratch / "200 phone photos", 200)
    for name, source in (("listings", listings(data).select("path", "listing")), ("phone photos", phone)):
        with tempfile.TemporaryDirectory() as folder:
            Workspace(folder).add(source)
            with running_app("view", folder) as (url, _):
                print(
                    f"key to next photo on {name}, from a cold start with the networks at work:",
                    measure_key_latency(url, 150),
                )


def print_route_latencies(client, photo, label, *more_pages):
    """Print the median and the worst of nine requests to each route. The answers, which give `label`, are undone."""
    pages = [
        "state", "review", "apply?above=0.9", "values?field=listing", "browse", "browse?page=20000",
        "browse?field=brand&value=Brand 7", "browse?verdict=yes&view=rear&source=model&lowest=0.5&highest=0.9",
        "browse?split=test", f"browse?like={photo}", *more_pages,
    ]  # fmt: skip
    requests = [("GET", page, None) for page in pages] + [
        ("POST", "next", {"tab": "b", "held": [], "number": 4}),
        ("POST", "grid", {"tab": "b"}),
        ("POST", "hold", {"tab": "b", "held": [photo]}),
    ]
    times = {
        page: [client.request(method, f"/api/{page}", json=body).raise_for_status().elapsed for _ in range(9)]
        for method, page, body in requests
    }
    for unlabelled in client.post("/api/next", json={"tab": "b", "held": [], "number": 9}).json()["photos"]:
        answer = {"photos": [unlabelled["id"]], "label": label, "screen": "queue", "tab": "b"}
        times.setdefault("answer", []).append(client.post("/api/answer", json=answer).raise_for_status().elapsed)
        action = client.get("/api/undo?tab=b").json()
        times.setdefault("undo", []).append(client.post("/api/undo", json=action).raise_for_status().elapsed)
    for page, elapsed in times.items():
        median, worst = (1000 * span.total_seconds() for span in (np.median(elapsed), max(elapsed)))
        print(f"{page[:70]}: median {median:.0f} ms, worst {worst:.0f}")


def million(data, scratch, arguments):
    """Print the latency of each route, and of a key press, on a workspace of a million photos."""
    folder = synthetic_workspace(scratch / "million", 1_000_000, listings(data)["path"].to_list(), features=True)
    with running_app("view", folder) as (url, _), httpx.Client(base_url=url, trust_env=False, timeout=600) as client:
        while (state := client.get("/api/state").json())["seen"] < state["wanted"] or not state["accuracy"]:
            time.sleep(2)
        photo = client.get("/api/browse?words=car").json()["photos"][0]["id"]
        print_route_latencies(client, photo, "rear", "browse?words=a red car in snow")
        print("key to next photo:", measure_key_latency(url, 60))


def large(data, scratch, arguments):
    """Time the first opening of a large workspace, its listing, its routes and a search of every photo. Needs Linux."""
    shutil.rmtree(arguments.workspace / "cache/inventory", ignore_errors=True)
    options = ["--classes", "a,b,c", *(["--backbone", arguments.backbone] if arguments.backbone else [])]
    started = time.perf_counter()
    with (
        running_app("benchmark", arguments.workspace, *options) as (url, pid),
        httpx.Client(base_url=url, trust_env=False, timeout=600) as client,
    ):

        def report(event):
            ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
            kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
            seconds, cpu_seconds = time.perf_counter() - started, ticks / os.sysconf("SC_CLK_TCK")
            print(f"{event}: at {seconds:.1f} s, {cpu_seconds:.1f} s of CPU, peak {kilobytes / 1e6:.2f} GB", flush=True)

        def wait_for(condition):
            while not condition(state := client.get("/api/state").json()):
                time.sleep(1)
            return state

        photo = client.post("/api/next", json={"tab": "b", "held": [], "number": 4}).json()["photos"][0]["id"]
        client.get(f"/photos/{photo}").raise_for_status()
        report("first photo")
        print("key to next photo while the photos are listed:", measure_key_latency(url, 30, CLASS_KEYS))
        state = wait_for(lambda state: not state["working_set"]["is_loading"] and state["seen"])
        report(f"working set of {state['photos']:,} out of {state['working_set']['total']:,}")
        print_route_latencies(client, photo, "a")
        print("key to next photo:", measure_key_latency(url, 30, CLASS_KEYS))
        report("search started")
        client.post("/api/search-workspace", json={"filters": {"file_name": "30000007/"}}).raise_for_status()
        report(wait_for(lambda state: state["job"]["outcome"])["job"]["outcome"])


def main():
    jobs = {job.__name__: job for job in (curve, review, keys, million, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds listings/")
    parser.add_argument("--only", nargs="+", choices=jobs, default=["curve", "review", "keys", "million"])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the workspaces and the plot in this folder")
    parser.add_argument("--tuning", action="store_true", help="score on tuning listings instead of the held-out ones")
    parser.add_argument("--workspace", type=Path, metavar="DIR", help="a workspace of over a million photos")
    parser.add_argument("--backbone", metavar="NAME", help="the backbone for that workspace")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            jobs[name](arguments.data.resolve(), arguments.keep or Path(scratch), arguments)


if __name__ == "__main__":
    main()
