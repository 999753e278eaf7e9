// The server makes every page. This script keeps the one on show fresh, and in step with the browser's address.
// Airflow shows it in a frame of the same origin. Opened on its own, `parent` is the page itself.
const airflow = parent.document;
const REFRESH_MS = 10_000;
const HOME = new URL("./", location).pathname;
// In Airflow's address, the page's own follows this. A tab on another screen has no address of its own.
const PREFIX = parent === window ? "" : new URL("../plugin/barriers", location).pathname;
const IS_TAB = !parent.location.pathname.startsWith(PREFIX);
const scrolls = {};
let shown = location.pathname + location.search;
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
  show(address);
}

async function show(address, form) {
  const [before, request] = [shown, ++latest];
  scrolls[before] = scrollY;
  shown = address;
  if (parent !== window) history.replaceState(null, "", address);
  const reply = await fetch(address, form && { method: "POST", body: form }).catch(() => null);
  const page = new DOMParser().parseFromString((await reply?.text().catch(() => "")) ?? "", "text/html");
  if (request !== latest) return;
  if (reply?.redirected && reply.url.startsWith(location.origin + HOME)) {
    shown = reply.url.slice(location.origin.length);
    history.replaceState(null, "", shown);
    parent.history.replaceState(parent.history.state, "", PREFIX + shown);
  }
  const [main, fresh] = [document, page].map((each) => each.querySelector("main"));
  const isLoggedOut = reply?.status === 401;
  const failed = !fresh || isLoggedOut || reply.status >= 500;
  const warning = document.getElementById("behind");
  warning.hidden = !failed;
  warning.textContent = `This page is out of date: ${isLoggedOut ? "you are logged out. Reload it" : "Airflow does not answer"}.`;
  if (failed) return;

  document.title = page.title;
  oneTabStopEach(fresh);
  const identity = (text) => text.split("?")[0] + new URLSearchParams(text.split("?")[1]).get("name");
  if (identity(before) === identity(shown)) {
    morph(main, fresh);
    if (before !== shown && document.activeElement.closest(".receipts")) main.querySelector("#period")?.scrollIntoView();
  } else {
    main.replaceWith(fresh);
    scrollTo(0, scrolls[shown] ?? 0);
    Object.assign(fresh, { tabIndex: -1 }).focus({ preventScroll: true });
  }
  if (before !== shown) revealChosenPeriod();
  fetchTimeline();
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

// It asks Databricks, so it is read again only once the barrier has something new to report.
async function fetchTimeline() {
  const section = document.querySelector("[data-fetch]");
  const version = section && section.dataset.fetch + section.dataset.asOf;
  if (!section || section.version === version) return;
  section.version = version;
  const reply = await fetch(section.dataset.fetch).catch(() => null);
  const fresh = document.createElement("div");
  fresh.innerHTML = reply?.ok ? await reply.text() : "<h2>Timeline</h2><p>Airflow did not send the timeline.</p>";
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

function followTheme() {
  const chosen = ["dark", "light"].find((theme) => airflow.documentElement.classList.contains(theme));
  document.documentElement.style.colorScheme = chosen ?? "";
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
  if (event.target.method === "post") show(shown, fields);
  else go(`${new URL(event.target.action).pathname}?${fields}`);
});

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
  for (;;) {
    await new Promise((wake) => setTimeout(wake, REFRESH_MS));
    await refresh();
  }
});

if (parent !== window) {
  followTheme();
  const observer = new MutationObserver(followTheme);
  observer.observe(airflow.documentElement, { attributeFilter: ["class"] });
  addEventListener("pagehide", (event) => event.persisted || observer.disconnect());
}
