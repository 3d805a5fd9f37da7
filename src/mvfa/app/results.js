// Gradio runs this once, with the result's `element`, its `server` functions, and `watch` for a new result.

const find = (selector) => element.querySelector(selector);
const token = () => JSON.parse(sessionStorage.getItem("mvfa-job"));
let queue = [];
let position = 0;
let redraws = 0;

// Corrections are read anew for every change, since another tab may have the same file open.
const storageKey = () => `mvfa-corrections-${find(".corrections")?.dataset.digest}`;
const corrections = () => JSON.parse(localStorage.getItem(storageKey()) ?? "{}");
const hasLabel = (own) => Object.keys(own).some((field) => field !== "speaker");

// An empty value takes the correction back.
function correct(field, value) {
  const all = corrections();
  const { key } = queue[position];
  all[key] = { ...all[key], [field]: value.trim() || undefined };
  localStorage.setItem(storageKey(), JSON.stringify(all));
  showCorrections();
  // The server keeps the recording for as long as it is worked on. Correcting needs no connection.
  (field === "speaker" ? redrawTimeline() : server.keep(token())).catch(() => {});
}

// In the table format, a semicolon parts a row's labels, and "none" says that no label applies.
const labelsOf = (cell = "") => cell.split(";").map((label) => label.trim()).filter(Boolean);

function toggled(label) {
  const given = labelsOf(corrections()[queue[position].key]?.label);
  if (given.includes(label)) return given.filter((each) => each !== label).join(";");
  return label === "none" ? label : [...given.filter((each) => each !== "none"), label].join(";");
}

async function redrawTimeline() {
  const [frame, redraw] = [find("iframe"), ++redraws];
  const { page } = await server.timeline({ token: token(), corrections: corrections() });
  // The answer to a later correction may have come first.
  if (page && redraw === redraws) frame.srcdoc = page;
}

function showCorrections() {
  const all = corrections();
  const own = { speaker: queue[position].speaker, ...all[queue[position].key] };
  element.querySelectorAll(".corrections input").forEach((input) => (input.value = own[input.name] ?? ""));
  const given = [own.label, ...labelsOf(own.label)];
  element.querySelectorAll("[data-label]").forEach((button) => (button.ariaPressed = given.includes(button.dataset.label)));
  const rows = queue.map((row) => all[row.key] ?? {});
  const [labels, speakers] = [rows.filter(hasLabel).length, rows.filter((each) => each.speaker).length];
  find(".count").textContent = `Labels given: ${labels}. Speakers corrected: ${speakers}.`;
}

function show(wanted, plays) {
  position = Math.min(Math.max(wanted, 0), queue.length - 1);
  const row = queue[position];
  const isOver = wanted >= queue.length;
  find(".place").textContent = `${position + 1} of ${queue.length}: ${row.id}${isOver ? ". This is the last." : ""}`;
  find(".corrections .said").textContent = row.text;
  find(".guess").textContent = row.answer;
  Object.assign(find(".corrections .warning"), { textContent: row.warnings, hidden: !row.warnings });
  showCorrections();

  const video = find("video");
  video.pause();
  video.hidden = !row.address;
  if (!row.address) return;
  if (video.getAttribute("src") !== row.address) video.src = row.address;
  video.onloadedmetadata = () => video.classList.toggle("sound", !video.videoWidth);
  video.onplay = () => find("iframe").contentDocument.querySelector("video")?.pause();
  video.ontimeupdate = () => {
    if (row.end === null || video.currentTime < row.end) return;
    video.pause();
    video.currentTime = row.start;
  };
  video.currentTime = row.start;
  if (plays && !isOver) video.play().catch(() => {});
}

function firstUnlabelled() {
  const all = corrections();
  return queue.findIndex((row) => !hasLabel(all[row.key] ?? {}));
}

// After the last row come those that were passed over.
function showNext() {
  const passedOver = position === queue.length - 1 ? firstUnlabelled() : -1;
  show(passedOver >= 0 && passedOver < position ? passedOver : position + 1, true);
}

async function download(button) {
  button.disabled = true;
  const name = button.dataset.download;
  const answer = await server.download({ token: token(), name, corrections: corrections() }).catch(() => null);
  button.disabled = false;
  if (answer?.address) Object.assign(document.createElement("a"), { href: answer.address, download: name }).click();
  else alert(answer?.problem ?? "The server cannot be reached. Your corrections stay in this browser.");
}

element.addEventListener("click", ({ target }) => {
  const { download: name, label } = target.dataset;
  if (name) download(target);
  if (target.matches(".back")) show(position - 1, true);
  if (!label) return;
  if (target.closest("[data-several]")) return correct("label", toggled(label));
  correct("label", label);
  showNext();
});

// A turn that is chosen in the timeline is offered for correction. A frame's load event does not bubble.
function followTimeline({ target: frame }) {
  frame.contentDocument?.addEventListener("click", ({ target }) => {
    const turn = target.closest("[data-turn], .track") && frame.contentDocument.querySelector(".turn.current");
    const chosen = queue.findIndex((row) => String(row.position) === turn?.dataset.turn);
    if (chosen >= 0) show(chosen, false);
  });
}
element.addEventListener("load", followTimeline, { capture: true });

element.addEventListener("change", ({ target }) => target.reportValidity() && correct(target.name, target.value));

element.addEventListener("submit", (event) => {
  event.preventDefault();
  showNext();
});

function start() {
  queue = JSON.parse(find(".corrections")?.dataset.queue ?? "[]");
  if (!queue.length) return;
  show(firstUnlabelled(), false);
  const all = corrections();
  if (queue.some((row) => all[row.key]?.speaker)) redrawTimeline().catch(() => {});
}

watch("value", start);
start();
