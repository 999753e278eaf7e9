// The server makes every page. This script keeps the one on show fresh, and in step with the browser's address.
// Airflow shows it in a frame of the same origin. Opened on its own, `parent` is the page itself.
const airflow = parent.document;
const REFRESH_MS = 10_000;
const PATIENCE_MS = 15_000; // then a banner says that no answer has come
const GIVE_UP_MS = 60_000; // well above the 20 s for which a timeline waits for a workspace
const ASK_AGAIN_MS = 3000;
// A timeline asks Databricks, so it is renewed less often.
const TIMELINE_MS = { running: 60_000, quiet: 600_000 };
const HOME = new URL("./", location).pathname;
// In Airflow's address, the page's own follows this. A tab on another screen has no address of its own.
const PREFIX = parent === window ? "" : new URL("../plugin/barriers", location).pathname;
const IS_TAB = !parent.location.pathname.startsWith(PREFIX);
const scrolls = {};
let shown = location.pathname + location.search;
let drawn = shown; // differs while an answer is awaited
let drawnAt = Date.now();
let latest = 0; // counts requests, so that a slow reply replaces no later one

function addressed() {
  const { pathname, search } = parent.location;
  if (IS_TAB || !pathname.startsWith(PREFIX)) return shown;
  const path = pathname.slice(PREFIX.length);
  return path.startsWith(HOME) ? path + search : HOME;
}

// Nothing may leave Airflow's frame, so its own document follows such a link.
const leave = (link) => Object.assign(airflow.createElement("a"), link).click();

function go(address) {
  if (IS_TAB) return leave({ href: PREFIX + address });
  if (address !== shown) parent.history.pushState(parent.history.state, "", PREFIX + address);
  delete scrolls[address];
  show(address);
}

const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

// The reply with its text, or null if none has come in time.
async function ask(address, options) {
  const abort = new AbortController();
  const timer = setTimeout(() => abort.abort(), GIVE_UP_MS);
  try {
    const reply = await fetch(address, { ...options, signal: abort.signal });
    return Object.assign(reply, { html: await reply.text() });
  } catch {
    return null;
  } finally {
    clearTimeout(timer);
  }
}

// The same, but null too unless it is one of our pages, and no error of the server's.
async function askForPage(address, options) {
  const reply = await ask(address, options);
  const page = reply && new DOMParser().parseFromString(reply.html, "text/html");
  return page?.querySelector("main") && reply.status < 500 ? Object.assign(reply, { page }) : null;
}

function warn(text) {
  const banner = document.getElementById("behind");
  banner.hidden = !text;
  if (banner.textContent !== text) banner.textContent = text; // a screen reader would say it again
}

function warnOutOfDate(why) {
  const { now, zone } = document.querySelector("main").dataset;
  const style = { day: "2-digit", month: "short", hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short" };
  const since = now ? ` since ${new Date(Number(now)).toLocaleString("en-GB", { ...style, timeZone: zone })}` : "";
  warn(`This page is out of date${since}: ${why}.`);
}

function setAddress(address) {
  shown = address;
  if (parent !== window) history.replaceState(null, "", address);
}

async function show(address) {
  const request = ++latest;
  if (address !== drawn) scrolls[drawn] = scrollY;
  setAddress(address);
  const slow = setTimeout(() => request === latest && warnOutOfDate("Airflow does not answer"), PATIENCE_MS);
  const reply = await askForPage(address);
  clearTimeout(slow);
  if (request !== latest) return;
  if (!reply) warnOutOfDate("Airflow does not answer");
  else if (reply.status === 401) warnOutOfDate("you are logged out. Reload it");
  else draw(reply.page);
}

// An order that gets no answer may have been stored all the same. So it asks until the server says.
async function give(form, fields) {
  const request = ++latest;
  const unknown = () => warn("Airflow does not answer, so it is not known yet whether the order was stored. Still asking.");
  const slow = setTimeout(() => request === latest && unknown(), PATIENCE_MS);
  const sent = { method: "POST", body: fields };
  const { outcome } = form.dataset;
  let reply = await askForPage(form.action, sent);
  clearTimeout(slow);
  const wasAnswered = Boolean(reply);
  while (!reply && request === latest) {
    unknown();
    await sleep(ASK_AGAIN_MS);
    reply = await askForPage(outcome, sent);
  }
  if (request !== latest) return;
  if (reply.status === 401) {
    const result = wasAnswered ? "the order was not stored" : "it is not known whether the order was stored";
    return warn(`You are logged out, so ${result}. Reload this page.`);
  }
  // Any other answer belongs at the form's address, which a link may have changed while Airflow did not answer.
  const isRedirect = reply.redirected && reply.url.startsWith(location.origin + HOME);
  setAddress(isRedirect ? reply.url.slice(location.origin.length) : drawn);
  parent.history.replaceState(parent.history.state, "", PREFIX + shown);
  draw(reply.page);
  // A request that a proxy gave up on may still be at work.
  while (!wasAnswered && request === latest && document.querySelector("[data-outcome]")) {
    await sleep(ASK_AGAIN_MS);
    reply = await askForPage(outcome, sent);
    if (request === latest && reply?.page.querySelector("[data-key=stored]")) draw(reply.page);
  }
}

function draw(page) {
  const [main, fresh] = [document, page].map((each) => each.querySelector("main"));
  const [before, now] = [drawn, shown].map((address) => new URL(address, location));
  const differs = (name) => before.searchParams.get(name) !== now.searchParams.get(name);
  const focus = (element) => Object.assign(element, { tabIndex: -1 }).focus({ preventScroll: true });
  warn("");
  document.title = page.title;
  oneTabStopEach(fresh);
  if (before.pathname !== now.pathname || differs("name")) {
    main.replaceWith(fresh);
    scrollTo(0, scrolls[shown] ?? 0);
    focus(fresh);
  } else {
    morph(main, fresh);
    if (differs("page")) {
      const paged = main.querySelector("#receipts") ?? main;
      if (shown in scrolls) scrollTo(0, scrolls[shown]);
      else paged.scrollIntoView();
      if (document.activeElement.closest(".pager")) focus(paged);
    } else if (drawn !== shown && document.activeElement.closest(".receipts")) {
      main.querySelector("#period")?.scrollIntoView();
    }
  }
  if (drawn !== shown) revealChosenPeriod();
  drawn = shown;
  drawnAt = Date.now();
  countAges();
  fetchTimeline();
}

// As `span_text` in core/times.py.
function spanText(ms) {
  const [days, hours, minutes, seconds] = [86_400_000, 3_600_000, 60_000, 1000].map((unit) => Math.floor(ms / unit));
  if (days) return `${days} d` + (hours % 24 ? ` ${hours % 24} h` : "");
  if (hours) return `${hours} h` + (minutes % 60 ? ` ${minutes % 60} min` : "");
  return minutes ? `${minutes} min` : `${seconds} s`;
}

// From the server's time, since the browser's clock may be wrong.
function countAges() {
  const now = Number(document.querySelector("main").dataset.now) + Date.now() - drawnAt;
  for (const { dataset, firstChild } of document.querySelectorAll("[data-age], [data-since]")) {
    const ms = now - (dataset.age ?? dataset.since);
    const text = dataset.since ? spanText(Math.max(ms, 0)) : ms < -1000 ? `in ${spanText(-ms)}` : `${spanText(Math.abs(ms))} ago`;
    if (firstChild.data !== text) firstChild.data = text;
  }
}

// Changes only what differs, so focus, scrolling, typed text and open details stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data === fresh.data || (old.data = fresh.data));
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
    if (name === "value") old.value = value ?? "";
  }
  if (!old.dataset.fetch) morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const kind = (node) => node.nodeName + (node.dataset?.key ?? "");
  const unused = Map.groupBy(old.childNodes, kind);
  const wanted = [...fresh.childNodes].map((node) => {
    const twin = unused.get(kind(node))?.shift();
    if (twin) morph(twin, node);
    return twin ?? node;
  });
  [...unused.values()].flat().forEach((node) => node.remove());
  const focused = document.activeElement;
  wanted.forEach((node, index) => old.childNodes[index] === node || old.insertBefore(node, old.childNodes[index] ?? null));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // a node that moves loses it
}

// It is read again at once if the barrier has something new to report.
async function fetchTimeline() {
  const section = document.querySelector("[data-fetch]");
  if (!section) return;
  const version = section.dataset.fetch + section.dataset.asOf;
  const lifeMs = TIMELINE_MS[section.querySelector(".track .running") ? "running" : "quiet"];
  if (section.version === version && Date.now() - section.askedAt < lifeMs) return;
  Object.assign(section, { version, askedAt: Date.now() });
  const reply = await ask(section.dataset.fetch);
  const fresh = document.createElement("div");
  fresh.innerHTML = reply?.ok ? reply.html : "<h2>Timeline</h2><p>Airflow did not send the timeline.</p>";
  if (section.version !== version) return;
  if (!reply?.ok) section.version = null;
  oneTabStopEach(fresh);
  morphChildren(section, fresh);
}

const linksIn = (group) => [...group.querySelectorAll("a[href], summary")];

// Tab passes a group of links in one step, and the arrow keys move within it.
function oneTabStopEach(root) {
  for (const links of [...root.querySelectorAll("[data-arrows]")].map(linksIn)) {
    const stop = links.find((link) => link.ariaCurrent) ?? links[0];
    for (const link of links) link.tabIndex = link === stop ? 0 : -1;
  }
}

function revealChosenPeriod() {
  const [scroller, link] = [".scroller", ".grid [aria-current]"].map((each) => document.querySelector(each));
  if (link) scroller.scrollLeft = link.closest("th").offsetLeft - 0.7 * scroller.clientWidth;
}

// On its own, the page finds the theme where Airflow keeps it.
function followTheme() {
  const isChosen = (theme) => (parent === window ? localStorage.getItem("theme") === theme : airflow.documentElement.classList.contains(theme));
  document.documentElement.style.colorScheme = ["dark", "light"].find(isChosen) ?? "";
}

// Returns whether the server had another zone. Airflow keeps the one that its user chose, in quotes.
function sendZone() {
  const zone = localStorage.getItem("timezone")?.replaceAll('"', "") ?? Intl.DateTimeFormat().resolvedOptions().timeZone;
  const isNews = !document.cookie.split("; ").includes(`xws_zone=${zone}`);
  document.cookie = `xws_zone=${zone}; path=${HOME}; samesite=strict`;
  return isNews;
}

function refresh() {
  if (document.hidden || !document.querySelector("[data-live]")) return;
  sendZone();
  return show(shown);
}

addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  const group = event.target.closest("[data-arrows]");
  if (!step || !group || event.altKey || event.metaKey) return;
  const links = linksIn(group).filter((link) => link.checkVisibility());
  links[links.indexOf(event.target) + step]?.focus();
  event.preventDefault();
});

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  const inNewTab = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!link || (parent === window && (link.target || inNewTab))) return;
  event.preventDefault();
  if (!link.target && !inNewTab) return go(link.pathname + link.search);
  leave({ href: link.href, rel: link.rel, target: inNewTab ? "_blank" : link.target });
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const fields = new URLSearchParams(new FormData(event.target));
  if (event.target.method === "post") give(event.target, fields);
  else go(`${new URL(event.target.action).pathname}?${fields}`);
});

// A search ends with Esc, or once its box is empty.
function endSearch(box) {
  const wasSearching = box.defaultValue !== "";
  box.value = box.defaultValue = ""; // both, or the answer would wipe what has been typed since
  if (wasSearching) box.form.requestSubmit();
}
addEventListener("keydown", ({ key, target }) => key === "Escape" && target.type === "search" && endSearch(target));
addEventListener("input", ({ target }) => target.type === "search" && !target.value && endSearch(target));

// What will follow is about the slot in the address, so that has to be the one that is selected.
addEventListener("change", (event) => event.target.name === "slot" && event.target.form.requestSubmit());
addEventListener("visibilitychange", refresh);

addEventListener("DOMContentLoaded", async () => {
  oneTabStopEach(document);
  revealChosenPeriod();
  const followAddress = () => addressed() !== shown && show(addressed());
  const hasNewZone = sendZone();
  followAddress() || (hasNewZone && refresh()) || fetchTimeline();
  setInterval(followAddress, 200); // Airflow's router changes the address with no event
  setInterval(countAges, 1000);
  for (;;) {
    await sleep(REFRESH_MS);
    await refresh();
  }
});

followTheme();
addEventListener("storage", followTheme);
if (parent !== window) {
  document.documentElement.classList.add("framed");
  const observer = new MutationObserver(followTheme);
  observer.observe(airflow.documentElement, { attributeFilter: ["class"] });
  addEventListener("pagehide", (event) => event.persisted || observer.disconnect());
}
