import { api, byId, counted, html, number, reporting, show } from "./common.js";
import { listSentences, sentenceBody, showWaiting } from "./flagged.js";

const DIGITS = [..."0123456789"];
const LABELS = new Map([["a", 80], ["r", 10], ...DIGITS.map((digit) => [digit, 10 * digit])]);

export function reviewView() {
  const neutral = byId("neutral");
  let queue = [];
  let history = [];
  let page = { sentences: [], more: false };
  let waiting = 0;
  let busy = false;

  async function fetchPage(after) {
    page = await listSentences({ review: "waiting" }, after);
    queue = [...page.sentences];
    waiting = page.waiting;
  }

  function draw() {
    const [sentence] = queue;
    const last = history.at(-1);
    byId("review-card").hidden = !sentence;
    byId("review-done").hidden = Boolean(sentence);
    byId("undo").disabled = !last;
    showWaiting(waiting);
    show("review-left", `${number(waiting)} to review in this period`);
    show(
      "review-last",
      last && (last.label === null ? "Skipped." : `Saved as ${last.label}. The judge gave it ${last.sentence.score}.`),
    );
    show("review-sentence", sentence && sentenceBody({ ...sentence, neutral: null }, true));
    show(
      "review-done",
      html("h2", {}, "Nothing more to review in this period"),
      waiting && html("p", {}, `${counted(waiting, "sentence")} that you skipped will be here next time.`),
    );
    neutral.value = sentence?.neutral ?? "";
  }

  const save = (sentence, label) =>
    api(`sentences/${encodeURIComponent(sentence.id)}/review`, "PUT", { label, neutral: sentence.neutral ?? "" });

  /** A label of null skips. The next sentence is shown only once this one is saved. */
  async function decide(label) {
    const sentence = { ...queue[0], neutral: neutral.value };
    if (label !== null) {
      await save(sentence, label);
      waiting -= 1;
    }
    queue.shift();
    history.push({ sentence, label });
    if (!queue.length && page.more) await fetchPage(page.sentences.at(-1));
  }

  async function undo() {
    const { sentence, label } = history.at(-1);
    if (label !== null) {
      await save(sentence, null);
      waiting += 1;
    }
    history.pop();
    queue.unshift(sentence);
  }

  const perform = reporting(async (action) => {
    busy = true;
    const before = history.length;
    try {
      await action();
    } finally {
      busy = false;
      if (history.length !== before) draw();
    }
  });

  /** Whether the key is one of ours. A key pressed during a save is ignored: it was not meant for the next sentence. */
  function press(key) {
    if (busy) return false;
    if (key === "u" && history.length) perform(undo);
    else if (!queue.length) return false;
    else if (key === "e") neutral.focus();
    else if (key === "s" || LABELS.has(key)) perform(() => decide(LABELS.get(key) ?? null));
    else return false;
    return true;
  }

  show(
    "digits",
    DIGITS.map((digit) => html("button", { "data-key": digit }, String(10 * digit), " ", html("kbd", {}, digit))),
  );
  byId("review-view").addEventListener("click", (event) => press(event.target.closest("[data-key]")?.dataset.key));
  addEventListener("keydown", (event) => {
    if (byId("review-view").hidden || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("input, select")) {
      if (event.target === neutral && !event.isComposing && ["Enter", "Escape"].includes(event.key)) neutral.blur();
    } else if (press(event.key.toLowerCase())) event.preventDefault();
  });

  return async () => {
    queue = [];
    history = [];
    byId("review-card").hidden = true;
    await fetchPage(null);
    draw();
  };
}
