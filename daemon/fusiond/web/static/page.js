// Keeps the page live, sends its forms in place, and adds the keys. The server renders all of it.
"use strict";

const REFRESH_MS = 2000;
const AIMING_MS = 5000;
const root = document.body.dataset.root;
const byId = (id) => document.getElementById(id);
const cards = () => [...document.querySelectorAll(".visit")];
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
let latestRefresh = 0;
let pointerMoved = -Infinity;
let toastTimer;

function toast(text, isBad = false) {
  byId("toast").textContent = text;
  byId("toast").className = isBad ? "bad" : "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), isBad ? 8000 : 2500);
}

function showLost(text) {
  byId("lost").textContent = text;
  byId("lost").hidden = !text;
}

// Nothing may move under a pointer that is about to click.
function isAimedAt(part) {
  return performance.now() - pointerMoved < AIMING_MS && part.querySelector("button:hover") !== null;
}

// A child is kept, with its picture and its focus, if it has not changed or is being typed in.
function update(part, fresh) {
  if (part.isEqualNode(fresh)) return;
  part.className = fresh.className;
  const wanted = [...fresh.childNodes].map((node) => {
    const old = node.id && byId(node.id);
    return old && (old.isEqualNode(node) || old.querySelector("input:focus")) ? old : node;
  });
  for (const node of [...part.childNodes]) if (!wanted.includes(node)) node.remove();
  wanted.forEach((node, place) => {
    if (part.childNodes[place] !== node) part.insertBefore(node, part.childNodes[place] ?? null);
  });
  if (part.tagName === "SELECT") part.value = new URLSearchParams(location.search).get(part.name) ?? "";
}

async function refresh(wasAskedFor = false) {
  const turn = ++latestRefresh;
  let response, page;
  try {
    response = await fetch(location.href);
    page = parse(await response.text());
  } catch {
    return showLost("This page is out of date, because fusiond web does not answer. Is it running?");
  }
  if (turn !== latestRefresh) return;
  if (response.status === 401) return showLost("You are logged out. Open the link that fusiond web printed.");
  if (response.status === 404) return location.reload();
  showLost(response.ok ? "" : (page.getElementById("cause")?.textContent ?? response.statusText));
  const focused = document.activeElement.id;
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh && !part.matches("select:focus") && (wasAskedFor || !isAimedAt(part))) update(part, fresh);
  }
  if (focused && document.activeElement === document.body) byId(focused)?.focus({ preventScroll: true });
}

async function keepLive() {
  if (!document.hidden) await refresh();
  setTimeout(keepLive, REFRESH_MS);
}

async function send(form, button) {
  const body = new URLSearchParams(new FormData(form));
  if (button.name) body.set(button.name, button.value);
  try {
    const response = await fetch(form.action, { method: "POST", body, headers: { Accept: "application/json" } });
    if (!response.ok) {
      const cause = parse(await response.text()).getElementById("cause");
      return toast(`Not saved. ${cause?.textContent ?? "Log in again."}`, true);
    }
  } catch {
    return toast("Not saved: fusiond web does not answer.", true);
  }
  form.reset();
  toast(button.dataset.done);
  await refresh(true);
}

function nextUnlabelled(card) {
  const all = cards();
  const place = all.indexOf(card);
  return [...all.slice(place + 1), ...all.slice(0, Math.max(place, 0))].find((own) => own.matches(".unlabelled"));
}

function applyFilters() {
  const form = byId("filters");
  if (!form.checkValidity()) return;
  const stated = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `${root}/${stated.length ? "?" : ""}${new URLSearchParams(stated)}`);
  refresh(true);
}

function onSubmit(event) {
  event.preventDefault();
  if (event.target.id === "filters") return applyFilters();
  const card = event.target.closest(".visit");
  const wasByKeys = card?.matches(":focus, :has(:focus-visible)");
  send(event.target, event.submitter);
  // At once, so that the next key is for the next visit however slow the answer is.
  card?.classList.remove("unlabelled");
  if (wasByKeys) (nextUnlabelled(card) ?? card).focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const card = event.target.closest(".visit");
  if (event.key === "Escape") {
    const details = event.target.closest("details[open]");
    if (!details) return byId("back")?.click();
    details.open = false;
    return card.focus();
  }
  if (event.target.matches("input:not([type=checkbox]), select")) return;
  const all = cards();
  const place = all.indexOf(card);
  if (event.key === "j") (all[place + 1] ?? byId("older"))?.focus();
  else if (event.key === "k") (event.target.id === "older" ? all.at(-1) : all[Math.max(place - 1, 0)])?.focus();
  else if (event.key === "u") nextUnlabelled(card)?.focus();
  else if (card && !event.repeat) {
    const key = event.key === "Enter" && event.target === card ? "o" : event.key;
    const control = [...card.querySelectorAll("[data-keys]")].find((own) => [...own.dataset.keys].includes(key));
    if (!control) return;
    event.preventDefault();
    card.focus();
    control.click();
  }
}

function onClick(event) {
  const details = event.target.closest("summary")?.parentElement;
  if (!details) return;
  event.preventDefault();
  details.open = !details.open;
  if (details.open) details.querySelector("input").focus();
}

if (byId("visits")) {
  localStorage.setItem("root", root);
  document.addEventListener("submit", onSubmit);
  document.addEventListener("keydown", onKey);
  document.addEventListener("click", onClick);
  document.addEventListener("pointermove", () => (pointerMoved = performance.now()));
  byId("filters")?.addEventListener("change", applyFilters);
  if (byId("back")) {
    cards()[0].focus({ preventScroll: true });
    // Back to the same filters, if that is where this was opened from.
    const list = document.referrer && new URL(document.referrer);
    if (list && list.pathname === `${root}/`) byId("back").search = list.search;
  }
  setTimeout(keepLive, REFRESH_MS);
} else if (location.pathname === "/" && localStorage.getItem("root")) {
  // Unlike a cookie, this storage is not shared with the host's other ports.
  location.replace(`${localStorage.getItem("root")}/`);
}
