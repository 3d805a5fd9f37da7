"use strict";

// Zooming ends where a second is this many pixels wide.
const MOST_PIXELS_PER_SECOND = 30;
const KEY_STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Home: -Infinity, End: Infinity };

const video = document.querySelector("video");
const missing = document.getElementById("missing");
// The turn that the player shows, the element that names its file, and where else that file may be.
let current = null;
let holder = null;
let untried = [];

const all = (parent, selector) => [...parent.querySelectorAll(selector)];
const startOf = (turn) => Number(turn.dataset.start);

function show(turn) {
  current = turn;
  all(document, ".current").forEach((each) => each.classList.remove("current"));
  all(document, `[data-turn="${turn.dataset.turn}"]`).forEach((each) => each.classList.add("current"));
  const now = document.getElementById("now");
  now.replaceChildren(...turn.cloneNode(true).children);
  now.querySelector(".time").disabled = true;
}

function play(turn) {
  show(turn);
  const own = turn.closest("[data-addresses]");
  if (own !== holder) {
    holder = own;
    untried = JSON.parse(own.dataset.addresses);
    video.pause();
    video.hidden = missing.hidden = true;
    if (untried.length) load(untried.shift());
  } else if (missing.hidden && own.dataset.addresses !== "[]") {
    playCurrent();
  }
}

function load(address) {
  missing.hidden = true;
  video.src = address;
  playCurrent();
}

function playCurrent() {
  video.currentTime = startOf(current);
  // A file that cannot be played also raises the error event, which says so on the page.
  video.play().catch(() => {});
}

video.addEventListener("loadedmetadata", () => {
  video.hidden = false;
  video.classList.toggle("sound", !video.videoWidth);
});

video.addEventListener("error", () => {
  if (untried.length) return load(untried.shift());
  const [address] = JSON.parse(holder.dataset.addresses);
  missing.querySelector("bdi").textContent = decodeURIComponent(address.split("/").pop());
  video.hidden = true;
  missing.hidden = false;
});

missing.querySelector("input").addEventListener("change", ({ target }) => {
  load(URL.createObjectURL(target.files[0]));
  target.value = "";
});

video.addEventListener("timeupdate", () => {
  if (video.hidden) return;
  const time = video.currentTime;
  const isOver = current.dataset.end && time >= Number(current.dataset.end);
  if (!holder.matches("section")) {
    if (isOver) video.pause();
    return;
  }
  const playhead = holder.querySelector(".playhead");
  playhead.hidden = time > holder.dataset.length;
  playhead.style.left = `calc(${(100 * time) / holder.dataset.length}% - 2px)`;
  // A browser may land a moment before the time that it was sent to. A turn stays while others talk over it.
  if (isOver || time < startOf(current) - 0.1) {
    const begun = all(holder, ".turn").filter((turn) => startOf(turn) <= time);
    const latest = begun.sort((a, b) => startOf(a) - startOf(b)).pop();
    if (latest && latest !== current) show(latest);
  }
});

// A bar may be a pixel wide, so a click anywhere in a lane takes the nearest one.
function nearestBar(track, x) {
  const distance = (bar) => {
    const box = bar.getBoundingClientRect();
    return Math.max(box.left - x, x - box.right);
  };
  return all(track, ".bar:not(.dimmed)").reduce((best, bar) => (best && distance(best) <= distance(bar) ? best : bar), null);
}

// Of a lane or the transcript, only one turn is a stop of the Tab key, and the arrow keys reach the others.
function stopsOf(group) {
  return all(group, ".bar:not(.dimmed), .turn:not([hidden]) .time");
}

function makeTabStop(group, stop) {
  all(group, "button[tabindex='0']").forEach((each) => (each.tabIndex = -1));
  if (stop) stop.tabIndex = 0;
}

function showOnly(section, entry) {
  const kind = entry.ariaPressed === "true" ? null : entry.dataset.kind;
  const isOther = (element) => kind !== null && !element.matches(`.${kind}, :has(.${kind})`);
  all(section, "[data-kind]").forEach((each) => (each.ariaPressed = each.dataset.kind === kind));
  all(section, ".bar").forEach((bar) => bar.classList.toggle("dimmed", isOther(bar)));
  all(section, ".turn").forEach((turn) => (turn.hidden = isOther(turn)));
  all(section, ".track, .turns").forEach((group) => makeTabStop(group, stopsOf(group)[0]));
}

function zoom(section, factor) {
  const scroller = section.querySelector(".scroller");
  const width = scroller.clientWidth;
  const most = Math.max((MOST_PIXELS_PER_SECOND * section.dataset.length) / width, factor, 1);
  const wanted = Math.min(Math.max((factor * scroller.scrollWidth) / width, 1), most);
  const middle = section.contains(current)
    ? startOf(current) / section.dataset.length
    : (scroller.scrollLeft + width / 2) / scroller.scrollWidth;
  scroller.style.setProperty("--zoom", wanted);
  scroller.scrollLeft = middle * scroller.scrollWidth - width / 2;
  const [zoomOut, zoomIn] = all(section, "[data-zoom]");
  zoomOut.disabled = wanted === 1;
  zoomIn.disabled = factor > 1 && wanted === most;
}

for (const section of all(document, "section")) {
  const list = section.querySelector(".turns");
  const inOrder = [...list.children];

  section.querySelector("select").addEventListener("change", ({ target: { value } }) => {
    const rank = (turn) => Number(turn.dataset[value] ?? -Infinity);
    list.append(...inOrder.toSorted((a, b) => rank(b) - rank(a) || 0));
    makeTabStop(list, stopsOf(list)[0]);
  });

  section.addEventListener("click", ({ target, clientX }) => {
    const button = target.closest("[data-kind], [data-zoom]");
    if (button?.dataset.kind) return showOnly(section, button);
    if (button) return zoom(section, Number(button.dataset.zoom));
    // Someone who drags over a text wants to copy it.
    if (target.matches(".said") && !getSelection().isCollapsed) return;
    const chosen = target.matches(".timed .track") ? nearestBar(target, clientX) : target.closest("[data-turn]");
    if (chosen) play(document.getElementById(`turn-${chosen.dataset.turn}`));
  });

  section.addEventListener("keydown", (event) => {
    const group = event.target.closest(".track, .turns");
    if (!group || !(event.key in KEY_STEPS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const stops = stopsOf(group);
    const next = stops[Math.min(Math.max(stops.indexOf(event.target) + KEY_STEPS[event.key], 0), stops.length - 1)];
    makeTabStop(group, next);
    next?.focus();
  });
}
