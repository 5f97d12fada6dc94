import { counted, html, modelName, number, range, svg, when } from "./common.js";

const MARGIN = { left: 46, right: 14, top: 10, bottom: 22 };
const DAY = 86_400_000;

/** An empty plot, and where on it a fraction of each axis lies. */
function frame(box, height, label, ticks) {
  const width = Math.max(box.clientWidth, 240);
  const x = (fraction) => MARGIN.left + fraction * (width - MARGIN.left - MARGIN.right);
  const y = (fraction) => height - MARGIN.bottom - fraction * (height - MARGIN.top - MARGIN.bottom);
  const plot = svg("svg", { width, height, role: "img", "aria-label": label });
  for (const [fraction, text] of ticks) {
    plot.append(
      svg("line", { class: "rule", x1: x(0), x2: x(1), y1: y(fraction), y2: y(fraction) }),
      svg("text", { x: x(0) - 8, y: y(fraction) + 4, "text-anchor": "end" }, text),
    );
  }
  const mark = (fraction, text) =>
    plot.append(svg("text", { x: x(fraction), y: height - 4, "text-anchor": "middle" }, text));
  box.replaceChildren(plot);
  return { plot, x, y, mark, width };
}

function roundTicks(highest) {
  const power = 10 ** Math.floor(Math.log10(highest / 4));
  const step = power * [1, 2, 5, 10].find((factor) => highest / (power * factor) <= 5);
  return Array.from({ length: Math.ceil(highest / step - 1e-9) + 1 }, (_, index) => +(index * step).toPrecision(6));
}

/** Steps with no reply break the line: nothing is known about them. */
function runsOf(points, step) {
  const runs = [];
  for (const point of points) {
    if (runs.at(-1)?.at(-1).time === point.time - step) runs.at(-1).push(point);
    else runs.push([point]);
  }
  return runs;
}

function stepName(time, step, full) {
  const date = new Date(time);
  if (step >= DAY)
    return date.toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" }) + (full ? " (UTC)" : "");
  if (full) return `From ${when(time)}`;
  return date.toLocaleString(
    [],
    step > DAY / 24 ? { weekday: "short", hour: "numeric" } : { hour: "numeric", minute: "2-digit" },
  );
}

export function timeChart(box, data, { measure, label, format, tick, least }) {
  const series = data.models.map((model) => model.points.filter((point) => point[measure]));
  const estimates = series.flat().map((point) => point[measure]);
  const highest = (part) => estimates.reduce((top, estimate) => Math.max(top, estimate[part] ?? 0), least);
  // A step with few replies has a huge interval, which would flatten everything else.
  const ticks = roundTicks(Math.min(highest("high"), 1.5 * highest("value")));
  const { plot, x, y, mark, width } = frame(
    box,
    200,
    label,
    ticks.map((value) => [value / ticks.at(-1), tick(value)]),
  );
  const across = (time) => ((time - data.start) / data.step + 0.5) / data.steps;
  const up = (value) => y(Math.min(1, value / ticks.at(-1)));
  const line = (points, part) =>
    points.map((point) => `${x(across(point.time))},${up(point[measure][part])}`).join(" ");

  const every = Math.ceil(data.steps / Math.floor(width / 95));
  for (let index = Math.floor(every / 2); index < data.steps - every / 3; index += every) {
    mark(across(data.start + index * data.step), stepName(data.start + index * data.step, data.step));
  }
  series.forEach((points, index) => {
    const bands = runsOf(
      points.filter((point) => point[measure].low !== null),
      data.step,
    ).map((run) =>
      svg("polygon", {
        class: run.length > 1 ? "band" : "whisker",
        points: `${line(run, "high")} ${line([...run].reverse(), "low")}`,
      }),
    );
    const lines = runsOf(points, data.step).map((run) =>
      run.length > 1
        ? svg("polyline", { points: line(run, "value") })
        : svg("circle", { cx: x(across(run[0].time)), cy: up(run[0][measure].value), r: 3.5 }),
    );
    plot.append(svg("g", { class: `series s${index}` }, bands, lines));
  });

  const cursor = svg("line", { class: "cursor", y1: y(0), y2: y(1) });
  const tip = html("div", { class: "tip" });
  plot.addEventListener("pointermove", (event) => {
    const fraction = (event.clientX - plot.getBoundingClientRect().left - x(0)) / (x(1) - x(0));
    const time = data.start + data.step * Math.max(0, Math.min(data.steps - 1, Math.floor(fraction * data.steps)));
    const rows = series.flatMap((points, index) =>
      points
        .filter((point) => point.time === time)
        .map((point) =>
          html(
            "div",
            { class: `key s${index}` },
            `${modelName(data.models[index].name)}: `,
            html("b", {}, format(point[measure].value)),
            html("span", { class: "muted" }, ` ${range(point[measure], format)} n = ${number(point.scored)}`),
          ),
        ),
    );
    tip.replaceChildren(
      html("b", {}, stepName(time, data.step, true)),
      ...(rows.length ? rows : [html("div", {}, "No scored replies")]),
    );
    tip.classList.toggle("left", fraction > 0.5);
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, x(across(time)));
    plot.append(cursor);
    box.append(tip);
  });
  plot.addEventListener("pointerleave", () => [cursor, tip].forEach((node) => node.remove()));
}

export function histogram(box, counts, threshold, configured) {
  // The axis starts a little below 1, so that a single reply still has a bar.
  const decades = Math.max(1, Math.ceil(Math.log10(Math.max(...counts, 1))));
  const height = (count) => (Math.log10(count) + 0.3) / (decades + 0.3);
  const short = new Intl.NumberFormat("en", { notation: "compact" });
  const ticks = Array.from({ length: decades + 1 }, (_, power) => [height(10 ** power), short.format(10 ** power)]);
  const { plot, x, y, mark } = frame(box, 200, "Replies by score", ticks);
  for (let score = 0; score <= 100; score += 20) mark((score + 0.5) / 101, String(score));
  counts.forEach((count, score) => {
    if (!count) return;
    const shape = {
      x: x(score / 101),
      y: y(height(count)),
      width: 0.8 * (x(1 / 101) - x(0)),
      height: y(0) - y(height(count)),
    };
    const title = svg("title", {}, `Score ${score}: ${counted(count, "reply", "replies")}`);
    plot.append(svg("rect", { class: score >= threshold ? "bar flagged" : "bar", ...shape }, title));
  });
  const at = x(configured / 101);
  plot.append(
    svg("line", { class: "cursor", x1: at, x2: at, y1: y(0), y2: y(1) }),
    svg(
      "text",
      { x: at + (configured > 80 ? -5 : 5), y: y(1) + 13, "text-anchor": configured > 80 ? "end" : "start" },
      `now ${configured}`,
    ),
  );
}
