// One pool: what can be done to it, its roll, its nodes and its runs.
import { remove, replace, resize, roll, steer } from "./actions.js";
import { get, ifAllowed } from "./api.js";
import { fill, h } from "./dom.js";
import { badge, button, card, count, sizeOf, span, stateOf, table } from "./parts.js";
import { pictureOfPool } from "./picture.js";
import { runTable } from "./runs.js";

const PAGE_SIZE = 50;

/**
 * @param {() => Pool} pool As it is when a button is pressed.
 * @returns {Child}
 */
function actions(pool) {
  const { name, role, reason, paused, inPlace, roll: rolling } = pool();
  const steering = (/** @type {string} */ action, /** @type {string} */ verb, kind = "") => button(verb, () => steer(pool(), action, verb), { kind });
  const holdsQuorum = ["control-plane", "etcd"].includes(role);
  const isAwaited = stateOf(pool()) === "Awaiting approval";
  return [
    reason && steering("apply", isAwaited ? "Approve" : "Try again", "primary"),
    rolling?.soaking && steering("promote", "Promote", "primary"),
    rolling && !rolling.rollback && steering("rollback", "Roll back"),
    paused ? steering("resume", "Resume") : (rolling || inPlace > 0) && !isAwaited && steering("pause", "Pause"),
    button("Resize", () => resize(pool())),
    !holdsQuorum && button("Roll", () => roll(pool())),
    name !== "default-worker" && role !== "control-plane" && button("Delete", () => remove(pool()), { kind: "risky" }),
  ];
}

/**
 * @param {Pool} pool
 * @returns {Child}
 */
function facts(pool) {
  const chips = (/** @type {string[]} */ texts) => texts.length > 0 && texts.map((text) => h("code", { class: "chip" }, text));
  /** @type {[string, Child][]} */
  const all = [
    ["Nodes ready", sizeOf(pool)],
    ["Version", pool.version],
    ["Flavor", pool.flavor],
    ["Image", pool.image],
    ["Provider", pool.provider],
    ["By itself", [pool.autoscale && "scales", pool.autoRepair && "repairs"].filter(Boolean).join(", ")],
    ["Labels", chips(Object.entries(pool.labels).map(([key, value]) => `${key}=${value}`))],
    ["Taints", chips(pool.taints)],
  ];
  return all.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value)));
}

/**
 * @param {string} name
 * @returns {{root: HTMLElement, refresh(cluster: Cluster): Promise<void>}}
 */
function nodeList(name) {
  const search = h("input", { type: "search", placeholder: "Name, address or phase", "aria-label": "Search nodes" });
  const [rows, pager] = [h("div"), h("footer")];
  const root = card("Nodes", [rows, pager], search);
  let [offset, asked] = [0, 0];
  /** @type {Cluster} */
  let latest;

  /** @param {number} first */
  function turn(first) {
    offset = first;
    // The page's own refresh reports what is wrong.
    refresh(latest).catch(() => null);
  }

  /** @param {Cluster} cluster */
  async function refresh(cluster) {
    latest = cluster;
    const own = ++asked;
    /** @type {NodePage | null} */
    const page = await ifAllowed(get("nodes", { pool: name, search: search.value, offset: `${offset}`, limit: `${PAGE_SIZE}` }));
    root.hidden = !page;
    if (!page || own !== asked) return;
    if (offset > 0 && offset >= page.total) return turn(0);
    const cells = page.nodes.map((node) => [
      [h("strong", {}, node.name), node.external && h("small", {}, "imported")],
      [badge(node.phase), h("small", {}, node.reason ?? node.maintenance?.left)],
      node.version,
      node.flavor,
      h("code", {}, node.address),
      span(node.createdAt, cluster.now),
      cluster.mayChange && button("Replace", () => replace(node), { about: node.name }),
    ]);
    fill(rows, table(["Node", "Phase", "Version", "Flavor", "Address", "Age", ""], cells, search.value ? "No node matches." : "It has no nodes."));
    const last = offset + page.nodes.length;
    fill(pager, page.total > PAGE_SIZE && [
      h("span", { class: "quiet" }, `${offset + 1}–${last} of ${count(page.total, "node")}`),
      offset > 0 && button("Previous", () => turn(offset - PAGE_SIZE)),
      last < page.total && button("Next", () => turn(last)),
    ]);
  }
  search.addEventListener("input", () => turn(0));
  return { root, refresh };
}

/**
 * @param {string} name
 * @returns {Page}
 */
export function poolPage(name) {
  const [heading, reason, summary, runs] = [h("div", { class: "heading" }), h("div"), h("dl", { class: "card facts" }), h("div")];
  const [picture, nodes] = [pictureOfPool(), nodeList(name)];
  /** @type {Pool} */
  let pool;
  /** @type {Promise<unknown> | null} */
  let asking = null;

  /** @param {Cluster} cluster */
  async function refresh(cluster) {
    /** @type {[Pool, Run[] | null, void]} */
    const [found, all] = await Promise.all([get(`pools/${name}`), ifAllowed(get("runs")), nodes.refresh(cluster)]);
    pool = found;
    // In a large cluster the pods take longer, and the page does not wait for them.
    if (!asking) asking = get(`pools/${name}/picture`).catch(() => null).then((answer) => picture.show(pool, answer, cluster.now)).finally(() => (asking = null));
    const title = h("div", {}, h("h1", {}, pool.name, badge(stateOf(pool))), h("p", { class: "quiet" }, `${pool.role} pool · ${pool.status}`));
    fill(heading, title, h("div", { class: "buttons" }, cluster.mayChange && actions(() => pool)));
    fill(reason, pool.reason && h("p", { class: pool.status.endsWith("FAILED") ? "notice bad" : "notice warn" }, pool.reason));
    fill(summary, facts(pool));
    fill(runs, all && card("Runs", runTable(all.filter((run) => run.pools.includes(name)).slice(0, 5), cluster)));
  }
  return { title: name, root: h("div", {}, heading, reason, summary, picture.root, nodes.root, runs), refresh };
}
