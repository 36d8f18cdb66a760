// The server renders every page. This keeps the open one current, and steps it through time.
import { morph } from "./morph.js";

const RETRY_MS = 1000;
const REFRESH_PAUSE_MS = 100;
const $ = (selector) => document.querySelector(selector);
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

// Notices

function notify(text, cause = "refusal") {
  $("#notice p").textContent = text;
  $("#notice").dataset.cause = cause;
  $("#notice").hidden = false;
}

function dismiss(cause) {
  if (!cause || $("#notice").dataset.cause === cause) $("#notice").hidden = true;
}

// Pages

// As the command prints it, and as every field for a time takes it, whatever the browser's language.
function written(instant, exact) {
  const two = (number) => String(number).padStart(2, "0");
  const day = [instant.getFullYear(), instant.getMonth() + 1, instant.getDate()];
  const clock = [instant.getHours(), instant.getMinutes(), ...(exact ? [instant.getSeconds()] : [])];
  return `${day.map(two).join("-")} ${clock.map(two).join(":")}`;
}

function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    time.title = time.textContent;
    time.textContent = written(new Date(time.dateTime), "exact" in time.dataset);
  }
  for (const zone of root.querySelectorAll("[name=zone]")) {
    zone.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
  }
}

async function fetchPage(address, options) {
  const response = await fetch(address, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const signedOut = response.status === 401 || new URL(response.url).pathname === "/sign-in";
  const problem = page.getElementById("problem")?.textContent ?? `Error ${response.status}.`;
  return { response, page, signedOut, problem: response.ok ? null : problem };
}

function show(page) {
  localise(page);
  document.title = page.title;
  morph($("#page"), page.getElementById("page"));
  reveal();
  listen();
}

// One request at a time, for the address as it is by then: a drag skips the versions in between.
let stale = false;
let loading = false;

async function refresh() {
  stale = true;
  if (loading) return;
  loading = true;
  while (stale) {
    stale = false;
    const address = location.href;
    try {
      const { response, page, signedOut, problem } = await fetchPage(address);
      if (response.status === 429 || response.status >= 500) throw new Error(problem);
      dismiss("connection");
      if (signedOut) return location.reload();
      if (new URL(address).pathname !== location.pathname) continue;
      show(page);
      const slider = $("#slider");
      if (slider && address === location.href && !wanted) slider.value = slider.defaultValue;
      if (stale && address === location.href) await pause(REFRESH_PAUSE_MS);
    } catch {
      notify("The server is not answering. Trying again…", "connection");
      stale = true;
      await pause(RETRY_MS);
    }
  }
  loading = false;
}

// Live updates. A hidden tab lets go of its connection, since a browser has only six for a host.

let source = null;
let about;

function listen(again = false) {
  const { live, position } = document.hidden ? {} : $("main").dataset;
  if (live === about && !again) return;
  about = live;
  source?.close();
  if (live === undefined) return;
  const own = (source = new EventSource(`/live?after=${position}&${live}`));
  own.onmessage = refresh;
  own.onerror = async () => {
    own.close();
    await pause(RETRY_MS);
    if (source !== own) return;
    await refresh();
    if (source === own) listen(true);
  };
}

// Time travel

let wanted = null;

// Browsers limit how often a page may change its address, so a drag changes it once a frame or so.
function goToVersion(version) {
  const first = wanted === null;
  wanted = version;
  if (!first) return;
  const go = () => {
    const address = new URL(location);
    if (address.searchParams.get("v") === String(wanted)) return (wanted = null);
    const fromLive = !address.searchParams.has("v");
    address.searchParams.set("v", wanted);
    for (const name of ["page", "last", "at_time", "at_position", "at_version"]) address.searchParams.delete(name);
    history[fromLive ? "pushState" : "replaceState"](null, "", address);
    toEnd();
    refresh();
    setTimeout(go, 60);
  };
  go();
}

const toEnd = () => $(".from-end")?.scrollTo(0, 0);

// On a narrow screen the page scrolls too, and the chosen event, at the end, is below the fold.
let revealed;

function reveal() {
  const version = $("[data-pinned] .from-end") && $("#moment").dataset.version;
  if (version && version !== revealed && !$("#problem")) $(".stage").scrollIntoView({ block: "nearest" });
  revealed = version;
}

addEventListener("input", ({ target }) => {
  if (target.id === "slider") goToVersion(target.valueAsNumber);
});

addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (key === "Escape") dismiss();
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) {
    target.form.requestSubmit();
  }
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (target.matches("input, textarea, select")) return;
  const slider = $("#slider");
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step && slider && !event.shiftKey && target.scrollWidth <= target.clientWidth + 1) {
    event.preventDefault();
    slider.valueAsNumber += step;
    goToVersion(slider.valueAsNumber);
  } else if (key === "/" && $("[type=search]")) {
    event.preventDefault();
    $("[type=search]").focus();
  }
});

addEventListener("click", (event) => {
  if (event.target.closest("#notice button")) dismiss();
  const link = event.target.closest("a[data-step]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  if (!("stay" in link.dataset)) toEnd();
  refresh();
});

// Forms. A refusal leaves the page as it is, with whatever was typed.

const attempts = new WeakMap();

addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  // A second press would abandon the first answer, which has the only cookie that a link gives.
  if ("once" in form.dataset) submitter.disabled = true;
  if (form.method !== "post" || "plain" in form.dataset) return;
  event.preventDefault();
  const attempt = attempts.get(form) ?? { key: form.elements.key.value };
  if (attempt.busy) return;
  attempts.set(form, attempt);
  const body = new URLSearchParams(new FormData(form, submitter));
  body.set("key", attempt.key); // Sent again after a lost answer, it does nothing more.
  attempt.busy = true;
  if (submitter) submitter.ariaBusy = "true";
  const action = submitter?.getAttribute("formaction") ?? form.action;
  try {
    const { response, page, signedOut, problem } = await fetchPage(action, { method: "POST", body });
    if (problem) return notify(signedOut ? "You are signed out. Sign in again in another tab." : problem);
    attempts.delete(form);
    dismiss();
    const moved = response.redirected && new URL(response.url).pathname !== location.pathname;
    if (moved) return location.assign(response.url);
    if (!submitter?.hasAttribute("data-keep")) form.reset();
    toEnd();
    response.redirected ? refresh() : show(page);
  } catch {
    notify("The server did not answer. It is safe to try again.");
  } finally {
    attempt.busy = false;
    submitter?.removeAttribute("aria-busy");
  }
});

addEventListener("popstate", refresh);
document.addEventListener("visibilitychange", () => listen());
localise(document);
reveal();
listen();
