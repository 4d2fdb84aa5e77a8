// The stream of events, and the pace at which a view follows it.

import { get, openEvents } from "./api.js";

const RETRY_MS = 1000;
const SILENCE_MS = 10_000; // A status is due every second.

/** Stays connected until the function that it returns is called. */
export function follow(of, { onStatus, onMessage, onLost }) {
  let events, timer;
  let stopped = false;

  function hangUp() {
    events?.close();
    clearTimeout(timer);
  }

  function expectStatus() {
    clearTimeout(timer);
    timer = setTimeout(() => {
      onLost({ code: "unreachable" });
      connect();
    }, SILENCE_MS);
  }

  /** A browser has only six connections to a server, so a tab that is out of sight gives up its own. */
  function connect() {
    hangUp();
    if (stopped || document.hidden) return;
    events = openEvents(of);
    events.addEventListener("message", onMessage);
    events.addEventListener("error", explainAndRetry);
    events.addEventListener("status", (event) => {
      expectStatus();
      onStatus(JSON.parse(event.data));
    });
    expectStatus();
  }

  /** An EventSource does not say why it failed, and a plain request does. */
  async function explainAndRetry() {
    hangUp();
    const error = await get("addresses", { of }).then(() => ({ code: "no_stream" }), (refusal) => refusal);
    if (stopped) return;
    onLost(error);
    if (error.code !== "bad_token") timer = setTimeout(connect, RETRY_MS);
  }

  document.addEventListener("visibilitychange", connect);
  connect();
  return () => {
    stopped = true;
    hangUp();
    document.removeEventListener("visibilitychange", connect);
  };
}

/**
 * Gives a function that asks for `work` to be done. Askings that come meanwhile become one more run, after a rest
 * that grows with what the work took. So a flood of mail or a large store cannot make a page keep the daemon busy.
 */
export function paced(work, { restMs = 250, restFactor = 4 } = {}) {
  let wanted = false;
  let busy = false;
  return async () => {
    wanted = true;
    if (busy) return;
    busy = true;
    while (wanted) {
      wanted = false;
      const start = performance.now();
      await work();
      await new Promise((wake) => setTimeout(wake, Math.max(restMs, (performance.now() - start) * restFactor)));
    }
    busy = false;
  };
}
