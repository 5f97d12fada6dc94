import { afterPause, api, byId, html, newestOnly, reporting, show } from "./common.js";
import { scoreBadge } from "./flagged.js";

export function tryView({ threshold }) {
  const form = byId("try");
  const newest = newestOnly();
  const item = ({ text, score, ingroup, outgroup }) =>
    html(
      "li",
      {},
      scoreBadge(score, score >= threshold),
      html(
        "div",
        {},
        html("p", { class: "text", dir: "auto" }, text),
        ingroup !== null &&
          html(
            "p",
            { class: "facts" },
            html("span", {}, `ingroup ${ingroup}`),
            html("span", {}, `outgroup ${outgroup}`),
          ),
      ),
    );

  async function score() {
    const result = await newest(api("try", "POST", Object.fromEntries(new FormData(form))));
    if (!result) return;
    const verdict =
      result.score === null
        ? "Not scored"
        : `Score ${result.score}: ${result.score >= threshold ? "flagged" : "passes"} at a threshold of ${threshold}`;
    show(
      "try-verdict",
      form.elements.text.value.trim() && [html("b", {}, verdict), result.reason && ` (${result.reason})`],
    );
    show("try-sentences", result.sentences.map(item));
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", afterPause(reporting(score)));
  return () => form.elements.text.focus();
}
