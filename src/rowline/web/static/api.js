// Requests to the server, and links within the page.

export function url(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const link = (view, parameters) => url(`#/${view}`, parameters);

export async function request(path, parameters) {
  const response = await fetch(url(path, parameters)).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.status === 401) location.reload();
  const body = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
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
