// Keeps the page live. The server makes all of it, so this only fetches the same address again and changes
// what differs. Whatever stays the same is left in place, with its focus, its selection and its scrolling.

const INTERVAL_MS = 2000;
/** A frozen server keeps a connection open and never answers. */
const PATIENCE_MS = 8000;

/** @type {number} Only the answer to the latest request is shown. */
let requests = 0;
/** @type {boolean} Nothing may move under a pointer that is about to click. */
let isPressed = false;

/** @returns {Promise<void>} */
async function refresh() {
  const request = ++requests;
  const next = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((reply) => reply.text())
    .then((html) => new DOMParser().parseFromString(html, "text/html"))
    .catch(() => null);
  if (request !== requests) return;
  document.getElementById("offline")?.toggleAttribute("hidden", Boolean(next?.querySelector("main")));
  if (next && !isPressed) show(next);
}

/**
 * @param {Document} next
 * @returns {void}
 */
function show(next) {
  const focused = document.activeElement?.getAttribute("href");
  for (const part of ["title", "#sections", "main"]) {
    const [old, fresh] = [document.querySelector(part), next.querySelector(part)];
    if (old && fresh) update(old, fresh);
  }
  // A row that has overtaken others is made anew.
  if (focused && document.activeElement === document.body) {
    const twin = [...document.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused);
    twin?.focus({ preventScroll: true });
  }
}

/**
 * What a node must have in common with its next version. A row is known by its first link.
 * @param {Node} node
 * @returns {string}
 */
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const link = node.matches("tr") ? node.querySelector("a") : node;
  return [node.nodeName, node.id, link?.getAttribute("href")].join(" ");
}

/**
 * @param {Node} old
 * @param {Node} fresh
 * @returns {void}
 */
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    const selection = document.getSelection();
    // New text would take away what someone is about to copy.
    if (selection?.isCollapsed !== false || !selection.containsNode(old, true)) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const children = [...old.childNodes];
  const identities = children.map(identity);
  let kept = 0;
  for (const child of [...fresh.childNodes]) {
    const found = identities.indexOf(identity(child), kept);
    const twin = children[found];
    if (twin) {
      for (const gone of children.slice(kept, found)) gone.remove();
      update(twin, child);
      kept = found + 1;
    } else {
      old.insertBefore(child, children[kept] ?? null);
    }
  }
  for (const gone of children.slice(kept)) gone.remove();
}

/** @returns {Promise<void>} */
async function keepLive() {
  if (!document.hidden) await refresh().catch(() => {});
  setTimeout(keepLive, INTERVAL_MS);
}

const search = document.getElementById("search");
if (search instanceof HTMLInputElement) {
  search.addEventListener("input", () => {
    const address = `/search?${new URLSearchParams({ q: search.value })}`;
    if (location.pathname === "/search") history.replaceState(null, "", address);
    else history.pushState(null, "", address);
    void refresh();
  });
  addEventListener("popstate", () => {
    search.value = new URLSearchParams(location.search).get("q") ?? "";
    void refresh();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && document.activeElement !== search) {
      event.preventDefault();
      search.focus();
    }
  });
}
// A context menu or a drag may swallow the release, so any later move says how the buttons stand.
for (const name of /** @type {const} */ (["pointerdown", "pointerup", "pointermove", "pointercancel"])) {
  document.addEventListener(name, (event) => {
    isPressed = event.buttons > 0;
  });
}
setTimeout(keepLive, INTERVAL_MS);
