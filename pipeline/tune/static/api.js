// Talking to `vidmill tune`.

const TIMEOUT_MS = 8000;
export const COMPILE_TIMEOUT_MS = 130000;

/** The server answered, and said no. */
export class Refusal extends Error {}

export async function post(route, body = {}, timeoutMs = TIMEOUT_MS) {
  const response = await fetch(`api/${route}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(timeoutMs),
  });
  if (!response.ok) throw new Refusal(await response.text());
  return response.json();
}

export const explain = (error) =>
  error instanceof Refusal ? error.message : "vidmill tune is not answering. Trying again…";

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Runs `work` one call at a time, skipping all but the latest of the calls that wait. */
export function latestOnly(work) {
  let waiting = null;
  const call = async (...values) => {
    waiting = values;
    if (call.busy) return;
    call.busy = true;
    try {
      while (waiting) {
        const next = waiting;
        waiting = null;
        await work(...next);
      }
    } finally {
      call.busy = false;
    }
  };
  return call;
}
