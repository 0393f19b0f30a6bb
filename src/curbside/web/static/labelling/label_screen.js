// The Label screen, which asks about one photo at a time.
// The next few photos are fetched and decoded in advance, so that a key press waits only for its answer to be saved.

import { button, el, emptyState, kbd, link, setChildren } from "../dom.js";
import { pluralise } from "../format.js";
import { largeImage, photoEditor } from "./photo_editor.js";
import { REACTION_MILLISECONDS } from "./repeat_guard.js";
import { STORED_LABEL_SCREEN } from "./session.js";

const PREFETCH_COUNT = 4;

/** Shows one photo at a time from a prefetched queue. After an undo, `undone.photos` come first. */
export function labelScreen(root, session, undone) {
  const editor = photoEditor(session, STORED_LABEL_SCREEN, saveAnswer, button("", skip, "Skip ", kbd("→")));
  const storageKey = `queue:${session.taskName}`;
  let queue = undone?.photos ?? [];
  // These are the photos that this tab had leased before a reload, or before it went to another screen.
  let resumedIds = JSON.parse(sessionStorage.getItem(storageKey) ?? "[]");
  let currentPhoto = null;
  let isFetching = false;
  let skippedCount = 0;
  const queuedIds = () => queue.map((photo) => photo.id);
  const rememberQueue = () => sessionStorage.setItem(storageKey, JSON.stringify([...queuedIds(), ...resumedIds]));

  /** Leases and decodes more photos until the queue is full or the server has no more. */
  async function refillQueue() {
    if (isFetching || queue.length >= PREFETCH_COUNT || !root.isConnected) return;
    isFetching = true;
    try {
      const { photos, skipped } = await session.post("next", { held: queuedIds(), resumed: resumedIds, number: PREFETCH_COUNT - queue.length });
      for (const photo of photos) photo.image = largeImage(photo);
      await Promise.allSettled(photos.map((photo) => photo.image.decode()));
      if (!root.isConnected) return;
      queue.push(...photos);
      resumedIds = [];
      skippedCount = skipped;
      isFetching = false;
      rememberQueue();
      if (queue[0] !== currentPhoto) showFirstPhoto();
      if (photos.length) refillQueue();
    } catch (error) {
      isFetching = false;
      session.showError(error);
    }
  }

  function showFirstPhoto() {
    currentPhoto = queue[0];
    if (!currentPhoto) setChildren(root, finishedMessage());
    else if (!editor.element.isConnected) setChildren(root, editor.element);
    editor.show(currentPhoto);
  }

  function finishedMessage() {
    const offerSkipped = () => session.changeIfIdle(() => session.post("unskip").then(refillQueue));
    const excludesPhotos = session.state.wanted < session.state.photos;
    return emptyState("Nothing left to ask",
      el("p", {}, `Every photo ${session.state.working_set ? "in the working set " : ""}has a label, is a duplicate of one that has, or is open in another tab.`),
      session.state.working_set && el("p", {}, "“Draw another sample”, beside this, brings in more."),
      skippedCount > 0 && button(".primary", offerSkipped, `Show the ${pluralise(skippedCount, "skipped photo")}`),
      excludesPhotos && el("p", {}, "Unusable photos are excluded. You can change that under ", link("#classes", "Classes"), "."),
      el("p", {}, link("#review", "Review the labels"), ", then train on them:"),
      el("code", {}, session.cliCommand("train", "--label", session.taskName)));
  }

  /** Removes photos from the queue, and returns the promise of its refill. */
  function removePhotos(ids) {
    queue = queue.filter((photo) => !ids.includes(photo.id));
    if (!queue.length) {
      currentPhoto = null;
      setChildren(root, el("p.muted", {}, "Loading…"));
      editor.show(null);
    } else if (queue[0] !== currentPhoto) {
      showFirstPhoto();
    }
    return refillQueue();
  }

  function advancePast(photo) {
    const refill = removePhotos([photo.id]);
    session.repeatGuard.ignoreRepeats(REACTION_MILLISECONDS.photo, currentPhoto ? null : refill);
  }

  async function saveAnswer(photo, answer) {
    await session.saveAnswer([photo], answer, () => advancePast(photo));
    advancePast(photo);
  }

  function skip() {
    editor.changeCurrentPhoto(async (photo) => {
      await session.post("skip", { photos: [photo.id] });
      session.showStatus("Skipped");
      advancePast(photo);
    });
  }

  if (queue.length) showFirstPhoto();
  rememberQueue();
  refillQueue();
  return {
    onPoll: refillQueue,
    leasedPhotos: queuedIds,
    onLeasesLost(ids) {
      if (ids.includes(currentPhoto?.id)) {
        session.showStatus("That photo was taken or labelled elsewhere, so here is the next one");
        session.repeatGuard.ignoreAllInput(3 * REACTION_MILLISECONDS.photo);
      }
      removePhotos(ids);
    },
    onKey(event) {
      if (event.key !== "ArrowRight") return editor.onKey(event);
      skip();
      return true;
    },
  };
}
