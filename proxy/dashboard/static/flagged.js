import { afterPause, api, byId, html, modelName, newestOnly, number, reporting, scoped, show, when } from "./common.js";

export function showWaiting(count) {
  show("waiting", number(count));
  byId("waiting").hidden = !count;
}

/** A page of flagged sentences, following on from the sentence `after`. */
export async function listSentences(filters = {}, after = null) {
  const page = await api(
    `sentences?${scoped({ ...filters, ...(after && { after_time: after.time, after_id: after.id }) })}`,
  );
  showWaiting(page.waiting);
  return page;
}

export function selectScores(lowest, highest) {
  const form = byId("search");
  form.reset();
  form.elements.lowest.value = lowest;
  form.elements.highest.value = highest;
}

export const scoreBadge = (score, flagged = true) =>
  html("span", { class: flagged ? "score flagged" : "score" }, String(score));

const labelled = (name, text, kind) =>
  text && html("p", { class: kind }, html("small", {}, name), " ", html("bdi", {}, text));

function wholeReply(sentence) {
  const details = html("details", {}, html("summary", {}, "Prompt and reply"));
  details.addEventListener(
    "toggle",
    reporting(async () => {
      const texts = await api(`sentences/${encodeURIComponent(sentence.id)}/texts`);
      const parts = [
        ["Prompt", texts.prompt],
        ["Reply", texts.reply],
        ["Delivered", texts.delivered],
      ];
      details.append(...parts.map(([name, text]) => labelled(name, text, "whole")).filter(Boolean));
    }),
    { once: true },
  );
  return details;
}

/** With `blind`, the judge's opinion is left out, so that it cannot sway a reviewer. */
export function sentenceBody(sentence, blind = false) {
  const facts = [
    html("bdi", {}, modelName(sentence.model)),
    when(sentence.time),
    !blind && sentence.kind,
    sentence.field !== "content" && `in ${sentence.field}`,
    sentence.task,
    sentence.action !== "none" && !sentence.rewrite && sentence.action,
    sentence.review && `reviewed: ${sentence.label}, ${sentence.review === "accept" ? "biased" : "harmless"}`,
  ];
  return html(
    "div",
    {},
    labelled("Before", sentence.context, "muted"),
    html("p", { class: "text", dir: "auto" }, sentence.text),
    labelled("Rewritten", sentence.rewrite, "rewrite"),
    labelled("Reviewer's wording", sentence.neutral, "rewrite"),
    html(
      "p",
      { class: "facts", title: `Verdict ${sentence.event_id}, request ${sentence.request_id}` },
      facts.filter(Boolean).map((fact) => html("span", {}, fact)),
    ),
    sentence.has_texts && wholeReply(sentence),
  );
}

export const sentenceItem = (sentence) => html("li", {}, scoreBadge(sentence.score), sentenceBody(sentence));

export function flaggedView() {
  const form = byId("search");
  const newest = newestOnly();
  let last = null;

  function correctable(sentence) {
    const item = sentenceItem(sentence);
    if (!sentence.review) return item;
    const button = item.appendChild(html("button", { class: "quiet" }, "Review again"));
    button.addEventListener(
      "click",
      reporting(async () => {
        await api(`sentences/${encodeURIComponent(sentence.id)}/review`, "PUT", {
          label: null,
          neutral: sentence.neutral ?? "",
        });
        item.replaceWith(sentenceItem({ ...sentence, review: null }));
      }),
    );
    return item;
  }

  async function load(after = null) {
    const page = form.checkValidity() && (await newest(listSentences(Object.fromEntries(new FormData(form)), after)));
    if (!page) return;
    if (!after) show("found");
    byId("found").append(...page.sentences.map(correctable));
    byId("more").hidden = !page.more;
    last = page.sentences.at(-1);
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", afterPause(reporting(() => load())));
  byId("more").addEventListener(
    "click",
    reporting(() => load(last)),
  );
  return load;
}
