// Keeps the page live. The server makes all of it, so this only fetches the same address again.

const INTERVAL_MS = 2000;

/** @type {string} What the server last sent. */
let shown = "";
/** @type {number} Only the answer to the latest request is shown. */
let requests = 0;

/** @returns {Promise<void>} */
async function refresh() {
  const request = ++requests;
  const html = await fetch(location.href).then(
    (reply) => (reply.ok ? reply.text() : null),
    () => null,
  );
  if (request !== requests) return;
  document.getElementById("offline")?.toggleAttribute("hidden", html !== null);
  // Replacing the page would take away what someone is about to copy.
  const isSelecting = document.getSelection()?.isCollapsed === false;
  if (html !== null && html !== shown && !isSelecting) show(html);
}

/**
 * @param {string} html
 * @returns {void}
 */
function show(html) {
  const old = document.querySelector("main");
  const next = new DOMParser().parseFromString(html, "text/html").querySelector("main");
  if (!old || !next) return;
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const scrolls = [...old.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  old.replaceWith(next);
  shown = html;
  for (const [index, table] of [...next.querySelectorAll(".scroll")].entries()) {
    table.scrollLeft = scrolls[index] ?? 0;
  }
  const target = focused?.getAttribute("href");
  const twin = [...next.querySelectorAll("a")].find((link) => link.getAttribute("href") === target);
  twin?.focus({ preventScroll: true });
}

/** @returns {Promise<void>} */
async function keepLive() {
  if (!document.hidden) await refresh().catch(() => {});
  setTimeout(keepLive, INTERVAL_MS);
}

const search = document.getElementById("search");
if (search instanceof HTMLInputElement) {
  search.addEventListener("input", () => {
    const address = new URL(location.href);
    address.searchParams.set("q", search.value);
    address.searchParams.delete("offset");
    history.replaceState(null, "", address);
    void refresh();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && document.activeElement !== search) {
      event.preventDefault();
      search.focus();
    }
  });
}
setTimeout(keepLive, INTERVAL_MS);
