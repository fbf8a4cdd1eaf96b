// A plan, for the person who has to approve it.
import { h } from "./dom.js";
import { count, findings, someOf } from "./parts.js";

/** Steps that only update the record. */
const UNSPOKEN = ["record", "supersede", "vacate", "soak", "retire", "forget"];
/** The first of these steps that a machine takes names its row. */
const EFFECTS = [["forget", "Remove"], ["create", "Add"], ["drain", "Drain"]];

/**
 * @param {unknown} value
 * @returns {string}
 */
function shown(value) {
  return value === null ? "none" : typeof value === "string" ? value : JSON.stringify(value);
}

/**
 * Machines that take the same steps share a row.
 * @param {Plan} plan
 * @returns {HTMLElement[]}
 */
function rows(plan) {
  /** @type {Map<string, string[]>} */
  const actions = new Map();
  for (const { machine, action } of plan.steps) actions.set(machine, [...(actions.get(machine) ?? []), action]);
  /** @type {Map<string, {effect: string, steps: string, names: string[]}>} */
  const alike = new Map();
  for (const [machine, own] of actions) {
    const effect = EFFECTS.find(([action]) => own.includes(action))?.[1] ?? "Change";
    const steps = own.filter((it) => !UNSPOKEN.includes(it)).join(" → ");
    const row = alike.get(effect + steps) ?? { effect, steps, names: [] };
    alike.set(effect + steps, row);
    row.names.push(machine);
  }
  // In the order of events: what is new comes before what leaves.
  const ordered = [...alike.values()].sort((a, b) => Number(b.effect === "Add") - Number(a.effect === "Add"));
  return ordered.map(({ effect, steps, names }) =>
    h(
      "li",
      { class: effect.toLowerCase() },
      h("strong", {}, `${effect} ${count(names.length, "node")}`),
      h("code", {}, someOf(names)),
      h("small", {}, steps),
    ),
  );
}

/**
 * @param {Plan} plan
 * @returns {Child}
 */
export function planView(plan) {
  const fields = plan.changes.flatMap((change) => change.fields).filter((it) => !/^roll\.(hold|promotedAt)/.test(it.field));
  const price = plan.prices.reduce((sum, it) => sum + it.monthlyChange, 0);
  const lines = [
    ...plan.changes.filter((it) => it.action === "delete").map((it) => `The pool ${it.pool} is deleted.`),
    ...plan.rolls.map((it) => `It ${it.summary}.`),
    ...plan.runs.map((it) => `${it.playbook} runs on ${[...it.hosts, ...it.reaches].join(", ")}.`),
    ...plan.express.map((it) => `${it.applies ? "Express join" : "No express join"} in ${it.pool}: ${it.detail}.`),
    plan.hosts && `Hosts: ${Object.entries(plan.hosts).map(([machine, host]) => `${machine} takes ${host}`).join(", ")}.`,
    ...(plan.carried ?? []).map((it) => `Control plane: ${it}.`),
    ...plan.edits,
    ...plan.notes,
    plan.gates && `Gates before each node: ${plan.gates.join(", ")}.`,
    plan.prices.length > 0 && `Monthly price: ${price < 0 ? "−" : "+"}$${Math.abs(price).toFixed(2)}.`,
  ];
  const field = (/** @type {(typeof fields)[0]} */ { field, from, to }) => [
    h("dt", {}, field),
    h("dd", {}, from !== null && `${shown(from)} → `, h("strong", {}, shown(to))),
  ];
  const drains = plan.steps.some((it) => it.action === "drain");
  const isClean = drains && !plan.losses && plan.findings.every((it) => ["awaiting-promotion", "size-owner"].includes(it.kind));
  return [
    h("h3", {}, "Plan"),
    lines.map((line) => line && h("p", {}, line)),
    fields.length > 0 && h("dl", { class: "fields" }, fields.map(field)),
    plan.steps.length > 0 ? h("ul", { class: "steps" }, rows(plan)) : h("p", { class: "quiet" }, "No node changes."),
    (isClean || plan.findings.length > 0) && h("h3", {}, "Forecast"),
    isClean && h("p", { class: "notice good" }, "Clean: every pod has somewhere to go, and no budget is in the way."),
    findings(plan.findings),
  ];
}
