// Text only ever becomes text nodes here, so nothing that a model or a client wrote is read as markup.

export const byId = (id) => document.getElementById(id);
export const present = (children) => children.flat().filter(Boolean);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const show = (id, ...children) => byId(id).replaceChildren(...present(children));

export const number = (value) => value.toLocaleString("en");
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`;
export const decimal = (value) => value.toFixed(1);
export const range = (estimate, format) =>
  estimate?.low == null ? "" : `${format(estimate.low)}–${format(estimate.high)}`;
export const when = (time) =>
  new Date(time).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
export const modelName = (name) => (name === null ? "Other models" : name || "(no name)");

export async function api(path, method = "GET", body = undefined) {
  const answer = await fetch(`/dashboard/api/${path}`, { method, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The proxy does not answer.");
  });
  if (answer.status === 401) location.reload();
  const payload = await answer.json().catch(() => null);
  if (!answer.ok) throw new Error(payload?.error?.message ?? `The proxy answered ${answer.status}.`);
  return payload;
}

/** The query for the period and model chosen in the header. */
export function scoped(more = {}) {
  const model = byId("model");
  const chosen = model.selectedIndex > 0 ? { model: model.value } : {};
  return new URLSearchParams({ window: byId("window").value, ...chosen, ...more });
}

/** Wraps an action so that its failure is shown. */
export const reporting =
  (action) =>
  async (...values) => {
    try {
      await action(...values);
      byId("error").hidden = true;
    } catch (error) {
      show("error", error.message);
      byId("error").hidden = false;
    }
  };

/** Awaits a request, and gives null if a newer one has been made since. */
export function newestOnly() {
  let newest;
  return async (request) => {
    newest = request;
    const result = await request;
    return newest === request ? result : null;
  };
}

export function afterPause(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, 250);
  };
}
