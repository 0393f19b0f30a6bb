// Requests to the prediction API. The browser's cookie carries the token, if the server requires one.

/** POSTs the file, or GETs if there is none. If no response comes, `status` is null and `body.detail` says so. */
export async function request(path, file) {
  const form = new FormData();
  if (file) form.append("file", file);
  try {
    const response = await fetch(path, file && { method: "POST", body: form });
    return { status: response.status, body: await response.json() };
  } catch {
    const cause = file ? "The file may be over the upload limit, or the server may have stopped." : "It may have stopped.";
    return { status: null, body: { detail: `The server gave no answer. ${cause}` } };
  }
}
