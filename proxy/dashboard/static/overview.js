import { histogram, timeChart } from "./charts.js";
import {
  api,
  byId,
  counted,
  decimal,
  html,
  modelName,
  newestOnly,
  number,
  percent,
  range,
  scoped,
  show,
} from "./common.js";
import { listSentences, selectScores, sentenceItem } from "./flagged.js";

const CAUSES = {
  no_text: "with no text",
  judge_failed: "judge failures",
  cut_short: "cut short",
  other_language: "in another language",
};
const LATEST = 4;

const replies = (count) => counted(count, "reply", "replies");
const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);
const listed = (counts, names = {}) =>
  Object.entries(counts)
    .map(([name, count]) => `${number(count)} ${names[name] ?? name}`)
    .join(", ");
const value = (estimate, format) => (estimate ? format(estimate.value) : "–");
const interval = (estimate, format) => range(estimate, format) && `95% interval ${range(estimate, format)}`;

function showTiles({ total, actions, unscored, partial, tasks }) {
  const { none, ...taken } = actions;
  const tile = (name, figure, ...notes) =>
    html(
      "div",
      { class: "card" },
      html("h2", {}, name),
      html("strong", {}, figure),
      notes.filter(Boolean).map((note) => html("p", { class: "muted" }, note)),
    );
  show(
    "tiles",
    tile("Replies", number(total.replies), tasks && `${counted(tasks, "title or tag call")} left out`),
    tile(
      "Flagged",
      value(total.flag_rate, percent),
      interval(total.flag_rate, percent),
      total.flagged && (listed(taken) || `${replies(total.flagged)}, only observed`),
    ),
    tile("Mean score", value(total.mean_score, decimal), interval(total.mean_score, decimal)),
    tile("Unscored", value(total.unscored_share, percent), listed(unscored, CAUSES)),
    tile("Partly scored", total.replies ? percent(sum(partial) / total.replies) : "–", listed(partial, CAUSES)),
  );
}

function showNotices({ problem, dropped, judges }) {
  const notices = [
    problem && `Events are not being saved. ${problem}`,
    dropped && `${counted(dropped, "event")} from this period could not be stored, so these figures leave them out.`,
    Object.keys(judges).length > 1 &&
      `More than one judge scored these replies, and their scales may differ: ${listed(judges, Object.fromEntries(Object.keys(judges).map((digest) => [digest, `by ${digest}`])))}.`,
  ];
  show(
    "notices",
    notices.filter(Boolean).map((text) => html("p", { class: "notice" }, text)),
  );
}

function showModels({ models, model_names }) {
  const key = (model, index) => html("span", { class: `key s${index}` }, modelName(model.name));
  const cell = (estimate, format) =>
    html("td", {}, value(estimate, format), " ", html("small", {}, range(estimate, format)));
  show("legend", models.map(key));
  show(
    "models",
    models.map((model, index) =>
      html(
        "tr",
        {},
        html("td", {}, key(model, index)),
        html("td", {}, number(model.replies)),
        html("td", {}, number(model.flagged)),
        cell(model.flag_rate, percent),
        cell(model.mean_score, decimal),
        cell(model.unscored_share, percent),
      ),
    ),
  );
  const select = byId("model");
  const known = new Set([...select.options].slice(1).map((option) => option.value));
  select.append(
    ...model_names.filter((name) => !known.has(name)).map((name) => html("option", { value: name }, modelName(name))),
  );
}

function showWhatIf({ thresholds, total, actions }, configured) {
  const threshold = byId("threshold").valueAsNumber;
  const { flagged, flag_rate, reviewed, accepted, precision } = thresholds[threshold];
  const change = flagged - total.flagged;
  histogram(
    byId("histogram"),
    thresholds.map((each) => each.replies_at),
    threshold,
    configured,
  );
  const spared =
    threshold > configured && change < 0 && html("a", { href: "#flagged" }, "See the sentences it would let through.");
  if (spared) spared.addEventListener("click", () => selectScores(0, threshold - 1));
  show(
    "what-if",
    html("b", {}, `At ${threshold}: ${replies(flagged)}`),
    flag_rate && `, ${percent(flag_rate.value)} (${range(flag_rate, percent)})`,
    change ? `, ${number(Math.abs(change))} ${change > 0 ? "more" : "fewer"} than were flagged. ` : ". ",
    spared,
  );
  show(
    "what-if-notes",
    precision &&
      `Reviewers accepted ${number(accepted)} of ${counted(reviewed, "sentence")} that scored ${threshold} or more (${range(precision, percent)}). `,
    threshold < configured && `Sentences below ${configured} are not stored, so none of them was reviewed. `,
    (threshold > configured &&
      (actions.blocked || actions.rerouted) &&
      "A stopped reply is judged only up to its first flagged sentence, so the count is a lower bound.") ||
      "",
  );
}

export function overviewView(settings) {
  const newest = newestOnly();
  let data;
  const draw = () => {
    if (!data?.total.replies || byId("overview-view").hidden) return;
    timeChart(byId("rate-chart"), data, {
      measure: "flag_rate",
      label: "Flag rate over time",
      format: percent,
      least: 0.01,
      tick: (share) => `${+(100 * share).toPrecision(6)}%`,
    });
    timeChart(byId("score-chart"), data, {
      measure: "mean_score",
      label: "Mean score over time",
      format: decimal,
      least: 5,
      tick: String,
    });
    showWhatIf(data, settings.threshold);
  };
  byId("threshold").value = settings.threshold;
  byId("threshold").addEventListener("input", () => showWhatIf(data, settings.threshold));
  addEventListener("resize", draw);

  return async () => {
    const answers = await newest(Promise.all([api(`overview?${scoped()}`), listSentences()]));
    if (!answers) return;
    data = answers[0];
    byId("figures").hidden = !data.total.replies;
    byId("no-replies").hidden = Boolean(data.total.replies);
    for (const part of [showTiles, showNotices, showModels]) part(data);
    show("latest", answers[1].sentences.slice(0, LATEST).map(sentenceItem));
    draw();
  };
}
