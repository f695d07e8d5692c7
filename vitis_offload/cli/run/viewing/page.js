"use strict";
const token = new URLSearchParams(location.search).get("token");
const element = (id) => document.getElementById(id);
const address = (path, query) => `${path}?${new URLSearchParams({ token, ...query })}`;
const STATES = {
  starting: ["Starting", ""],
  running: ["Running", ""],
  lost: ["Lost", "The source is lost. It is being tried again."],
  gone: ["Lost", "The source was lost, and did not come back."],
  ended: ["Ended", "The source has ended. This is its last frame."],
  stopped: ["Stopped", "The program has stopped, or cannot be reached."],
};
const POLL_MS = 400, RECONNECT_MS = 3000, SETTLE_MS = 1500, MOST_ROWS = 12;
let viewer = "none", connectedAt = -Infinity, movedAt = -Infinity, state = "starting";

// Names come from users' files, so all text goes in by textContent.
function say(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
  element(id).hidden = !text;
}

function fill(id, rows, written) {
  const most = Math.max(...rows.map(([, value]) => value)), table = element(id);
  table.replaceChildren();
  for (const [name, value] of rows.slice(0, MOST_ROWS)) {
    const row = table.insertRow();
    row.insertCell().textContent = name;
    row.insertCell().appendChild(document.createElement("div")).style.width = `${(100 * value) / most}%`;
    row.insertCell().textContent = written(value);
  }
  if (!rows.length) table.insertRow().insertCell().textContent = "Nothing";
  if (rows.length > MOST_ROWS) table.insertRow().insertCell().textContent = `and ${rows.length - MOST_ROWS} more`;
}

function showState(next, otherwise = "") {
  state = next;
  say("state", STATES[state][0]);
  say("notice", STATES[state][1] || otherwise);
  element("state").className = state;
  element("threshold").disabled = ["gone", "ended", "stopped"].includes(state);
}

// A hidden tab takes no pictures, so that the board draws none.
function watch(status) {
  const picture = element("picture");
  if (document.hidden) {
    picture.src = "data:,";
    connectedAt = -Infinity;
  } else if (!status.watching && performance.now() - connectedAt > RECONNECT_MS) {
    viewer = Math.random().toString(36).slice(2);
    connectedAt = performance.now();
    picture.src = address("stream.mjpg", { viewer });
  }
  picture.hidden = !status.watching || status.frame === null;
}

function show(status) {
  const isFull = !status.watching && status.viewers >= status.most_viewers;
  showState(status.state, isFull ? `${status.most_viewers} viewers are watching, which is the most there can be.` : "");
  say("model", (document.title = status.model));
  say("source", status.camera ? `Camera ${status.source}: ${status.camera}` : status.source);
  say("host", status.hardware ? "" : `This is not running on a DPU, so the speeds are not a board's. Device: ${status.device}.`);
  say("fps", status.fps.toFixed(1));
  say("frames", status.frame === null ? "" : `Frame ${status.frame}` + (status.dropped ? `, ${status.dropped} dropped` : ""));
  say("threads", status.threads > 1 ? `${status.threads} frames are worked on at once.` : "");
  say("counted", status.counted);
  element("found").hidden = !status.counted;
  fill("counts", status.counts, (count) => count.toLocaleString());
  fill("steps", Object.entries(status.milliseconds), (ms) => `${ms.toFixed(1)} ms`);
  element("tuning").hidden = status.threshold === null;
  if (status.threshold !== null && performance.now() - movedAt > SETTLE_MS) {
    element("threshold").value = status.threshold;
    say("least", status.threshold.toFixed(2));
  }
  watch(status);
}

async function poll() {
  try {
    show(await (await fetch(address("status.json", { viewer }), { signal: AbortSignal.timeout?.(10000) })).json());
  } catch {
    if (state !== "ended" && state !== "gone") showState("stopped");
    say("fps", "0");
  }
  setTimeout(poll, POLL_MS);
}

// One at a time, so that the last move is the one that stays.
let sending = Promise.resolve(), sent = null;
element("threshold").addEventListener("input", ({ target }) => {
  movedAt = performance.now();
  say("least", Number(target.value).toFixed(2));
  sent = null;
  sending = sending
    .then(() => sent === target.value || fetch(address("threshold", { value: (sent = target.value) }), { method: "POST" }))
    .catch(() => {});
});
element("snapshot").href = address("snapshot.jpg");
element("results").href = address("results.json");
poll();
