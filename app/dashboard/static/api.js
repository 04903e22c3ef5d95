// The client of the JSON endpoints in api/review.py.

/** Resolves to the response's JSON. Rejects with an Error whose message is meant for the user. */
async function postJson(endpoint, request) {
  // With keepalive, a decision is still sent if the page unloads.
  const options = { method: "POST", body: JSON.stringify(request), keepalive: endpoint === "decide" };
  let response;
  try {
    response = await fetch(`/desk/${endpoint}`, options);
  } catch {
    throw new Error("The dashboard's server is unreachable. Restart it, and reload this page.");
  }
  if (response.status === 401) throw new Error("Your login has expired. Reload this page.");
  if (!response.ok) {
    const { problem } = await response.json().catch(() => ({}));
    throw new Error(problem ?? `The server responded with HTTP ${response.status}. Its terminal has the traceback.`);
  }
  return response.json();
}
