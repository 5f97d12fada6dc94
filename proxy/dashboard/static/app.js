import { api, byId, counted, reporting, show } from "./common.js";
import { flaggedView } from "./flagged.js";
import { overviewView } from "./overview.js";
import { reviewView } from "./review.js";
import { tryView } from "./try.js";

const REFRESH_MILLISECONDS = 10_000;

async function start() {
  history.replaceState(null, "", location.pathname + location.hash); // takes the token out of the address bar
  const settings = await api("settings");
  const views = {
    overview: overviewView(settings),
    flagged: flaggedView(),
    review: reviewView(),
    try: tryView(settings),
  };
  const current = () => Object.keys(views).find((name) => location.hash === `#${name}`) ?? "overview";
  const open = reporting(() => {
    for (const name of Object.keys(views)) {
      byId(`${name}-view`).hidden = name !== current();
      document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === current() ? "page" : null;
    }
    byId("filters").hidden = current() === "try";
    return views[current()]();
  });

  show(
    "about",
    `Action ${settings.action}, threshold ${settings.threshold}`,
    settings.has_rules && " (some models or keys have their own)",
    ` · judge ${settings.judge} (${settings.judge_digest}) · events are kept for ${counted(settings.retention_days, "day")}`,
  );
  show("base-url", `${location.origin}/v1`);
  addEventListener("hashchange", open);
  byId("filters").addEventListener("change", (event) => {
    if (current() === "review") event.target.blur(); // or the review's keys would pick from the list
    open();
  });
  byId("sign-out").addEventListener("click", () =>
    fetch("/dashboard", { method: "DELETE" }).then(() => location.reload()),
  );
  setInterval(() => current() === "overview" && !document.hidden && open(), REFRESH_MILLISECONDS);
  if (current() !== "overview") views.overview().catch(() => {}); // it lists the models
  return open;
}

reporting(async () => setTimeout(await start()))();
