// All text reaches the page as text nodes. Nothing here or elsewhere parses markup.

/**
 * A function among the attributes is a listener, and `false` leaves one out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | ((event: Event) => unknown)>} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else if (value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === false || child === null || child === undefined) return [];
  return [child instanceof Node ? child : String(child)];
}

/**
 * Replaces the content only if it differs, and gives the focus back to the same control.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const fresh = [...h("div", {}, children).childNodes];
  const present = parent.childNodes;
  if (fresh.length === present.length && fresh.every((node, at) => node.isEqualNode(present[at]))) return;
  const identity = (/** @type {Element} */ control) => control.getAttribute("href") ?? control.getAttribute("aria-label") ?? control.textContent;
  const active = document.activeElement;
  const focused = active && parent.contains(active) ? identity(active) : null;
  parent.replaceChildren(...fresh);
  for (const control of focused ? parent.querySelectorAll("a, button") : []) {
    if (control instanceof HTMLElement && identity(control) === focused) return control.focus({ preventScroll: true });
  }
}

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
