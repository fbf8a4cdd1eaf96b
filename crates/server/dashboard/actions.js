// The forms of each change.
import { explain, get } from "./api.js";
import { propose } from "./dialog.js";
import { fill, h } from "./dom.js";

/**
 * @param {string} label
 * @param {Child} control
 * @param {boolean} isWide
 * @returns {HTMLElement}
 */
function field(label, control, isWide = false) {
  return h("label", { class: isWide && "wide" }, label, control);
}

/**
 * @param {string} name
 * @param {number | null} value
 * @returns {HTMLElement}
 */
function number(name, value) {
  return h("input", { name, type: "number", min: 0, max: 5000, value: value ?? "", required: name === "size" });
}

/**
 * @param {string} name
 * @param {string[][]} choices Each a value, and perhaps other words for it.
 * @returns {HTMLSelectElement}
 */
function select(name, choices) {
  return h("select", { name }, choices.map(([value, words]) => h("option", { value }, words ?? value)));
}

/**
 * @param {Pick<Pool, "size" | "minSize" | "maxSize" | "autoscale" | "autoRepair">} pool
 * @returns {Child}
 */
function sizeFields({ size, minSize, maxSize, autoscale, autoRepair }) {
  const check = (/** @type {string} */ name, /** @type {boolean} */ checked, /** @type {string} */ words) =>
    h("label", { class: "check wide" }, h("input", { name, type: "checkbox", checked }), words);
  return [
    h("div", { class: "wide thirds" }, field("Nodes", number("size", size)), field("Min", number("minSize", minSize)), field("Max", number("maxSize", maxSize))),
    check("autoscale", autoscale, "Autoscale between min and max, as pods need"),
    check("autoRepair", autoRepair, "Repair or replace nodes that stay unready"),
  ];
}

/**
 * @param {FormData} form
 * @param {string} name
 * @returns {string | undefined}
 */
function text(form, name) {
  return String(form.get(name) ?? "").trim() || undefined;
}

/**
 * @param {FormData} form
 * @returns {object}
 */
function sizes(form) {
  const [size, minSize, maxSize] = ["size", "minSize", "maxSize"].map((key) => (text(form, key) ? Number(form.get(key)) : null));
  return { size, minSize, maxSize, autoscale: form.has("autoscale"), autoRepair: form.has("autoRepair") };
}

/**
 * @param {FormData} form
 * @param {string} name
 * @returns {string[]}
 */
function list(form, name) {
  return text(form, name)?.split(/[\s,]+/).filter(Boolean) ?? [];
}

/**
 * @param {string} label
 * @returns {string[]}
 */
function keyAndValue(label) {
  const at = label.indexOf("=");
  if (at < 0) throw new Error(`a label is KEY=VALUE; try "${label}=true"`);
  return [label.slice(0, at), label.slice(at + 1)];
}

/**
 * @param {Flavor} flavor
 * @returns {string[]}
 */
function flavorChoice({ name, cpuMillis, memoryBytes, gpus, monthlyPrice }) {
  const memory = Number((memoryBytes / 2 ** 30).toFixed(1));
  const facts = [cpuMillis && `${cpuMillis / 1000} CPU`, memory && `${memory} GiB`, gpus && `${gpus} GPU`, monthlyPrice && `$${monthlyPrice} a month`];
  return [name, [name, ...facts].filter(Boolean).join(" · ")];
}

/**
 * The providers are asked while the form is being filled in.
 * @param {Pool | null} pool One that exists has its provider already.
 * @returns {Child}
 */
function flavorFields(pool) {
  const flavor = h("label", { class: "wide" }, "Flavor", select("flavor", [["", "Asking the provider…"]]));
  const provider = h("label", { class: "wide", hidden: true });
  /** @param {Offer | undefined} offer */
  function choose(offer) {
    const control = offer?.flavors ? select("flavor", [["", pool ? "As it is" : "The provider's default"], ...offer.flavors.map(flavorChoice)]) : h("input", { name: "flavor" });
    fill(flavor, "Flavor", control, offer?.error && h("small", {}, offer.error));
  }
  /** @param {Offer[]} offers */
  function offer(offers) {
    choose(offers.find((offer) => offer.provider === pool?.provider) ?? offers[0]);
    if (pool || offers.length < 2) return;
    const control = select("provider", offers.map((offer) => [offer.provider]));
    control.addEventListener("change", () => choose(offers[control.selectedIndex]));
    fill(provider, "Provider", control);
    provider.hidden = false;
  }
  get("flavors").then(offer, (error) => choose({ provider: "", flavors: null, defaultFlavor: null, defaultImage: null, error: explain(error) }));
  return [provider, flavor];
}

/** @param {Cluster} cluster */
export function create({ joiners }) {
  propose({
    title: "Create a pool",
    verb: "Create pool",
    fields: [
      field("Name", h("input", { name: "name", required: true, placeholder: "gpu-workers", autocomplete: "off" })),
      field("Role", select("role", [["worker"], ["infra"]])),
      flavorFields(null),
      joiners.length > 1 && field("Joiner", select("joiner", joiners.map((joiner) => [joiner])), true),
      field("Image", h("input", { name: "image", placeholder: "The provider's default" }), true),
      sizeFields({ size: 1, minSize: null, maxSize: null, autoscale: false, autoRepair: false }),
      field("Labels", h("input", { name: "labels", placeholder: "gpu=true, tier=batch" })),
      field("Taints", h("input", { name: "taints", placeholder: "gpu=true:NoSchedule" })),
    ],
    order(form) {
      const words = ["name", "role", "provider", "joiner", "flavor", "image"].map((key) => [key, text(form, key)]);
      const labels = Object.fromEntries(list(form, "labels").map(keyAndValue));
      const body = { ...Object.fromEntries(words), ...sizes(form), labels, taints: list(form, "taints") };
      return { method: "POST", path: "pools", body };
    },
    then: "#/",
  });
}

/** @param {Pool} pool */
export function resize(pool) {
  /** @param {FormData} form */
  function order(form) {
    // The rest may have been changed by someone else since the form was drawn.
    const edits = Object.entries(sizes(form)).filter(([name, value]) => value !== pool[/** @type {keyof Pool} */ (name)]);
    return { method: "PATCH", path: `pools/${pool.name}`, body: Object.fromEntries(edits) };
  }
  propose({ title: `Resize ${pool.name}`, verb: "Resize pool", fields: sizeFields(pool), order, then: location.hash });
}

/** @param {Pool} pool */
export function roll(pool) {
  propose({
    title: `Roll ${pool.name}`,
    verb: "Begin roll",
    fields: [
      field("Kubernetes version", h("input", { name: "version", placeholder: pool.version ?? "" })),
      field("Image", h("input", { name: "image", placeholder: pool.image ?? "" })),
      flavorFields(pool),
      field("Strategy", select("strategy", [["", "As the pool has it"], ["BlueGreen", "Blue/green"], ["Surge"], ["InPlace", "In place"]])),
      field("Soak, for blue/green", h("input", { name: "soak", placeholder: "10m, or manual" })),
    ],
    order(form) {
      const body = Object.fromEntries(["version", "image", "flavor", "strategy", "soak"].map((key) => [key, text(form, key)]));
      return { method: "POST", path: `pools/${pool.name}/roll`, body };
    },
    then: `#/pools/${pool.name}`,
  });
}

/** @param {Cluster} cluster */
export function upgrade({ name, version }) {
  propose({
    title: `Upgrade ${name}`,
    verb: "Begin upgrade",
    fields: [
      field(`Kubernetes version, now ${version}`, h("input", { name: "version", required: true, autocomplete: "off" }), true),
      h("label", { class: "check wide" }, h("input", { name: "controlPlaneOnly", type: "checkbox" }), "Leave the workers as they are"),
    ],
    order(form) {
      return { method: "POST", path: "upgrade", body: { version: text(form, "version"), controlPlaneOnly: form.has("controlPlaneOnly") } };
    },
    then: "#/",
    // The control plane cannot go back.
    typed: name,
  });
}

/**
 * @param {Pool} pool
 * @param {string} action The last part of its route.
 * @param {string} verb
 */
export function steer({ name }, action, verb) {
  const order = () => ({ method: "POST", path: `pools/${name}/${action}` });
  propose({ title: `${verb} ${name}`, verb, order, then: `#/pools/${name}` });
}

/** @param {Pool} pool */
export function remove({ name }) {
  const order = () => ({ method: "DELETE", path: `pools/${name}` });
  propose({ title: `Delete ${name}`, verb: "Delete pool", order, then: "#/", typed: name });
}

/** @param {PoolNode} node */
export function replace({ name }) {
  const order = () => ({ method: "POST", path: `nodes/${name}/replace` });
  propose({ title: `Replace ${name}`, verb: "Replace node", order, then: location.hash });
}
