// Calls to the server. Paths are relative, so that the page works under a proxy's prefix.

export class KeyNeeded extends Error {}

// Storage throws where cookies are blocked. The key then lasts until the page is reloaded.
const KEY_ITEM = `brinco-key:${location.pathname}`;
let key = "";
try {
  key = sessionStorage.getItem(KEY_ITEM) ?? "";
} catch {}

export const hasKey = () => key !== "";

export function setKey(value) {
  key = value;
  try {
    sessionStorage.setItem(KEY_ITEM, value);
  } catch {}
}

async function call(path, options = {}) {
  const headers = { ...options.headers };
  if (key) headers.Authorization = `Bearer ${key}`;
  let response;
  try {
    response = await fetch(path, { ...options, headers });
  } catch (error) {
    throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
  }
  if (response.ok) return response;

  const body = await response.json().catch(() => null); // a proxy's errors are not JSON
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  throw response.status === 401 ? new KeyNeeded(message) : new Error(message);
}

export async function fetchModel() {
  const [model] = (await (await call("v1/models")).json()).data;
  return { name: model.id, context: model.max_model_len, draft: model.meta.draft, chat: model.meta.chat };
}

// Yields the objects of a streamed reply. Throws if the stream reports an error or ends early.
export async function* streamReply(request, signal) {
  const response = await call(request.messages ? "v1/chat/completions" : "v1/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...request, stream: true, token_details: true }),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let complete = false;
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) break;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((one) => one.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      complete = data === "[DONE]";
      if (complete) continue;
      const event = JSON.parse(data);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  if (!complete) throw new Error("The connection broke before the reply ended.");
}
