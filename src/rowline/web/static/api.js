// Requests to the server, and links within the page.

export function url(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

// The graph, a table and a job hand on the time that was chosen, unless a link sets its own.
export function link(view, parameters) {
  const { asOf, skipEnded } = Object.fromEntries(new URLSearchParams(location.hash.split("?")[1]));
  return url(`#/${view}`, ["graph", "table", "job"].includes(view) ? { asOf, skipEnded, ...parameters } : parameters);
}

// What a view keeps with this visit, for Back.
export function remembered(name, value) {
  if (value !== undefined) history.replaceState({ ...history.state, [name]: value }, "");
  return history.state?.[name];
}

const failing = (message) => () => {
  throw new Error(message);
};

const CUT_OFF = failing("The answer was cut off.");

async function send(target, options) {
  const response = await fetch(target, options).catch(failing("The server does not answer."));
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  if (response.status === 401 && error.includes("values")) throw new Error("That is not the values token.");
  if (response.status === 401) location.reload();
  throw Object.assign(new Error(error), { status: response.status });
}

export const request = async (path, parameters) => (await send(url(path, parameters))).json().catch(CUT_OFF);

// For a question whose answer streams. Only its last line says that it is whole.
export async function ask(path, question, headers) {
  const response = await send(path, { method: "POST", headers, body: JSON.stringify(question) });
  const records = await response.text().then((text) => text.trimEnd().split("\n").map((line) => JSON.parse(line))).catch(CUT_OFF);
  return { end: records.pop().end ?? CUT_OFF(), records };
}

export const get = (endpoint, parameters) => request(`api/v1/${endpoint}`, parameters);

export async function getAll(endpoint, parameters) {
  const items = [];
  for (let offset = 0; offset != null; ) {
    const page = await get(endpoint, { ...parameters, limit: 1000, offset });
    items.push(...page.items);
    offset = page.next;
  }
  return items;
}

export function absent(error) {
  if (error.status !== 404) throw error;
  return null;
}
