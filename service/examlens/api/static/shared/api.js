// Calls the public API. Every URL is relative, so that the pages work under any prefix.

const MAX_PAGE_SIZE = 10_000;
const MAX_STANDARDS_PAGE_SIZE = 100;
let session = null;

/** `{token, role}`, as `POST /browser-session` returns them. */
export function setSession(newSession) {
  session = newSession;
}

export const getRole = () => session?.role ?? "write";

export class ApiError extends Error {
  /** `status` is 0 if there was no response. */
  constructor(message, status = 0, faults = []) {
    super(message);
    Object.assign(this, { status, faults });
  }

  get isClientError() {
    return this.status >= 400 && this.status < 500;
  }
}

export function buildUrl(path, query = {}) {
  const entries = Object.entries(query).filter(([, value]) => (value ?? null) !== null);
  return entries.length ? `${path}?${new URLSearchParams(entries)}` : path;
}

export const buildPath = (...segments) => ["v1", ...segments.map(encodeURIComponent)].join("/");
export const buildJobPath = (jobId, ...segments) => buildPath("jobs", jobId, ...segments);
export const buildPageUrl = (query) => buildUrl("./", query);
export const getPageParameter = (name) => new URLSearchParams(location.search).get(name);
export const openPage = (query) => location.assign(buildPageUrl(query));

export const getJson = (path, query, headers) => sendRequest(buildUrl(path, query), { headers });

/** Returns the entries of all pages of the list at `path`. */
export async function listAll(path, query = {}) {
  let [entries, cursor] = [[], null];
  do {
    const page = await getJson(path, { limit: MAX_PAGE_SIZE, ...query, cursor });
    [entries, cursor] = [entries.concat(page.data), page.next_cursor];
  } while (cursor);
  return entries;
}

export const listStandards = (bankId) =>
  listAll(buildPath("banks", bankId, "standards"), { limit: MAX_STANDARDS_PAGE_SIZE });

export const post = (path, body, query, headers) => write("POST", path, body, query, headers);
export const patch = (path, body) => write("PATCH", path, body);
export const deleteResource = (path, query) => write("DELETE", path, undefined, query);

/** With these headers, a retry after a lost response returns what the first request created. */
export function createIdempotencyHeaders() {
  // `crypto.randomUUID` is unavailable over plain HTTP.
  return { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
}

async function write(method, path, body, query, headers = {}) {
  // The service would reject it too, but a browser loses that response to a large upload.
  if (getRole() !== "write") {
    throw new ApiError(
      "Your key may only read. To change anything, choose “Sign out” and enter one that may write.",
      403,
    );
  }
  const isJson = body !== undefined && !(body instanceof FormData);
  return sendRequest(buildUrl(path, query), {
    method,
    body: isJson ? JSON.stringify(body) : body,
    headers: isJson ? { ...headers, "Content-Type": "application/json" } : headers,
  });
}

/** Returns the parsed JSON of the response, a Blob for CSV, or null for a 204. */
export async function sendRequest(url, request) {
  const headers = { Accept: "application/json", ...request.headers };
  if (session) headers.Authorization = `Bearer ${session.token}`;
  let response;
  try {
    // `omit`: neither a cookie nor a cached password may authenticate the request.
    response = await fetch(url, { ...request, headers, credentials: "omit" });
  } catch {
    const fileHint =
      request.body instanceof FormData
        ? " If a file has changed since you chose it, choose it again. It may also be too large."
        : "";
    throw new ApiError(`The service did not answer. Try again.${fileHint}`);
  }
  if (response.status === 204) return null;
  if (response.ok) {
    const isCsv = response.headers.get("Content-Type")?.startsWith("text/csv");
    return isCsv ? response.blob() : response.json();
  }
  if (response.status === 401) {
    const message = session
      ? "Your session has ended. Reload the page to sign in again."
      : "The service does not know this key.";
    throw new ApiError(message, 401);
  }
  const problem = await response.json().catch(() => ({})); // a proxy's errors are not JSON
  const detail = problem.detail ?? `The service answered with the error ${response.status}.`;
  throw new ApiError(detail, response.status, problem.errors);
}
