// Requests to the prediction API. The browser's cookie carries the token, if the server requires one.

// POST the file, or GET if there is none. `status` is null if no answer came, and `answer.detail` then says so.
export async function send(path, file) {
  const body = new FormData();
  if (file) body.append("file", file);
  try {
    const response = await fetch(path, file && { method: "POST", body });
    return { status: response.status, answer: await response.json() };
  } catch {
    const cause = file ? "The file may be over the upload limit, or the server may have stopped." : "It may have stopped.";
    return { status: null, answer: { detail: `The server gave no answer. ${cause}` } };
  }
}
