// Signs the tab in before a page shows anything, and authorizes its links to results.

import { buildUrl, sendRequest, setSession } from "./api.js";
import { createLink, createParagraph, getElement, setContent, showAndFocus } from "./dom.js";
import { createErrorBox, handleSubmit } from "./forms.js";

// Session storage is private to one tab, and the browser never sends it.
const STORAGE_KEY = `session for ${document.baseURI}`;
const REVOCATION_FAILED_KEY = `revocation failed for ${document.baseURI}`;
const SIGN_OUT_TIMEOUT_MS = 5000;
const SIGN_IN_FRAGMENT = /^#sign-in=(\w*)/;
const COOKIE_PATH = new URL(document.baseURI).pathname;
// The response deletes a link cookie. This limit applies if the request is never answered.
const LINK_COOKIE_TTL_SECONDS = 10;

export async function startPage(renderPage) {
  // Pasting a sign-in link into an open page changes only the fragment.
  addEventListener("hashchange", () => SIGN_IN_FRAGMENT.test(location.hash) && location.reload());
  // A page restored from the back/forward cache may predate a sign-out.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
  try {
    if (getElement("key-form")) await requireSession(getElement("key-form"));
    await renderPage();
  } catch (error) {
    showError(error);
  }
}

function showError(error) {
  const backLink = createParagraph("", createLink("./", "Back to the exams"));
  showAndFocus(getElement("page-error"), createErrorBox(error), backLink);
}

async function requireSession(form) {
  const outcome = form.querySelector(".outcome");
  if (sessionStorage.getItem(REVOCATION_FAILED_KEY)) {
    sessionStorage.removeItem(REVOCATION_FAILED_KEY);
    const message =
      "This tab is signed out, but the service did not confirm it. " +
      "A duplicate of the tab may stay signed in for up to 12 hours.";
    setContent(outcome, createErrorBox(new Error(message)));
  }
  const candidates = [
    [takeSignInToken(), "This sign-in link has been used or has expired."],
    [sessionStorage.getItem(STORAGE_KEY), "Your session has ended."],
  ];
  for (const [token, message] of candidates.filter(([token]) => token)) {
    try {
      await signIn(token);
      return;
    } catch (error) {
      if (error.status !== 401) throw error;
      setContent(outcome, createErrorBox(new Error(message)));
    }
  }
  sessionStorage.removeItem(STORAGE_KEY);
  form.hidden = false;
  getElement("key").focus();
  await new Promise((resolve) =>
    handleSubmit(form, outcome, () => signIn(getElement("key").value.trim()).then(resolve)),
  );
  form.remove();
}

/** Returns the token of a sign-in link, and removes it from the address bar. */
function takeSignInToken() {
  const match = SIGN_IN_FRAGMENT.exec(location.hash);
  if (match) history.replaceState(null, "", location.href.split("#")[0]);
  return match?.[1];
}

/** `credential` is a key's secret, a sign-in token or a session token. */
async function signIn(credential) {
  if (/[^ -ÿ]/.test(credential)) throw new Error("A browser cannot send some of these characters.");
  const headers = { Authorization: `Bearer ${credential}` };
  const session = await sendRequest("browser-session", { method: "POST", headers });
  setSession(session);
  sessionStorage.setItem(STORAGE_KEY, session.token);
  for (const type of ["click", "auxclick"]) document.addEventListener(type, openResultLink);

  const keyStatus = getElement("key-status");
  const roleNote = session.role === "read" && " (may only read)";
  setContent(keyStatus.querySelector("span"), `Key: ${session.name}`, roleNote);
  keyStatus.querySelector("button").onclick = signOut;
  keyStatus.hidden = false;
  if (session.role === "results") getElement("navigation").hidden = true;
}

async function signOut() {
  sessionStorage.removeItem(STORAGE_KEY);
  try {
    const signal = AbortSignal.timeout(SIGN_OUT_TIMEOUT_MS);
    await sendRequest("browser-session", { method: "DELETE", keepalive: true, signal });
  } catch (error) {
    if (error.status !== 401) sessionStorage.setItem(REVOCATION_FAILED_KEY, "true");
  }
  // A cookie change evicts `no-store` pages, such as reports, from Chromium's back/forward cache.
  setCookie("examlens_signed_out", Date.now(), 1);
  location.reload();
}

async function openResultLink(event) {
  const anchor = event.target.closest("a[href]");
  if (event.button > 1 || !anchor?.href.startsWith(`${document.baseURI}v1/`)) return;
  event.preventDefault();
  try {
    const { name, value } = await fetchLinkCookie(anchor.pathname);
    setCookie(name, value, LINK_COOKIE_TTL_SECONDS);
    const opensNewTab = event.button === 1 || event.ctrlKey || event.metaKey || event.shiftKey;
    if (opensNewTab) open(anchor.href, "_blank", "noopener");
    else location.assign(anchor.href);
  } catch (error) {
    showError(error);
  }
}

/** Repeats the navigation that got a 401, with a link cookie. */
export async function reloadWithLinkCookie() {
  const { name, value } = await fetchLinkCookie(location.pathname);
  // If the cookie is still set, the service did not accept it, and reloading would loop.
  const wasRejected = document.cookie.includes(`${name}=`);
  setCookie(name, value, wasRejected ? 0 : LINK_COOKIE_TTL_SECONDS);
  if (!document.cookie.includes(`${name}=`)) {
    throw new Error("Opening a link needs a cookie, which the browser or a proxy has blocked.");
  }
  location.reload();
}

function fetchLinkCookie(path) {
  return sendRequest(buildUrl("browser-session/link-cookie", { path }), { method: "POST" });
}

function setCookie(name, value, ttlSeconds) {
  const secure = location.protocol === "https:" ? "; Secure" : "";
  const attributes = `Path=${COOKIE_PATH}; Max-Age=${ttlSeconds}; SameSite=Lax${secure}`;
  document.cookie = `${name}=${value}; ${attributes}`;
}
