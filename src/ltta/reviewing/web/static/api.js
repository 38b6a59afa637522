// Requests to the server. All addresses are relative, so they inherit the token in the page's path.

const DISCONNECTED_MESSAGE = "The server does not answer. Run ltta review again, and open the address that it prints.";

export class DisconnectedError extends Error {}

async function sendRequest(path, options) {
  const response = await fetch(`api/${path}`, { cache: "no-store", ...options }).catch(() => {
    throw new DisconnectedError(DISCONNECTED_MESSAGE);
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const getJson = (path, query = {}) => sendRequest(`${path}?${new URLSearchParams(query)}`);

export const postJson = (path, body = {}) =>
  sendRequest(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
