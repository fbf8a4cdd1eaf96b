// The one path of every change: a form, the plan with its forecast, and a confirmation of that plan.
import { Refusal, explain, send } from "./api.js";
import { fill, h } from "./dom.js";
import { button } from "./parts.js";
import { planView } from "./plan.js";

/** @type {Record<string, [string, string]>} By the kind of finding that each would clear. */
const LOSSES = {
  "local-data": ["deleteEmptyDirData", "Lose what is in emptyDir volumes"],
  "bare-pod": ["deleteBarePods", "Lose pods that no controller makes again"],
  "pinned-volume": ["deleteLocalVolumes", "Lose what is in local volumes"],
  "budget-blocks": ["ignoreBudgets", "Break disruption budgets"],
  "overlapping-budgets": ["ignoreBudgets", "Break disruption budgets"],
  "will-not-fit": ["allowPendingPods", "Leave pods pending"],
  "do-not-evict": ["ignoreDoNotEvict", "Evict pods that ask to stay"],
};

/**
 * @typedef {object} Proposal
 * @property {string} title
 * @property {string} verb What the confirming button says.
 * @property {Child} [fields] Without any, the plan is shown at once.
 * @property {(form: FormData) => Order} order It may throw what is wrong with the form.
 * @property {string} then The page to go to once the run has begun.
 * @property {string} [typed] A word that has to be typed to confirm.
 */

/**
 * @param {string} title
 * @param {HTMLElement} form
 * @returns {HTMLDialogElement}
 */
export function open(title, form) {
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" }, h("h2", { id: "dialog-title" }, title), form);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** @param {Proposal} proposal */
export function propose({ title, verb, fields, order, then, typed }) {
  const inputs = h("fieldset", { class: "inputs" }, fields);
  const review = h("div", { class: "review", tabindex: -1 });
  const problem = h("div", { role: "alert" });
  const footer = h("footer");
  const form = h("form", {}, h("div", { class: "body" }, inputs, review, problem), footer);
  /** @type {Map<string, string>} */
  const offered = new Map();
  /** @type {Set<string>} */
  const accepted = new Set();
  /** @type {Answer | null} */
  let reviewed = null;
  let isBusy = false;

  /** @param {Answer | null} answer */
  function show(answer) {
    reviewed = answer;
    inputs.hidden = answer !== null;
    for (const { kind, severity } of answer?.plan.findings ?? []) {
      if (severity === "blocker" && kind in LOSSES) offered.set(...LOSSES[kind]);
    }
    const canBegin = answer !== null && ["planned", "plan-changed"].includes(answer.outcome);
    const word = h("input", { name: "typed", required: true, pattern: typed?.replaceAll("-", "\\-") ?? "", autocomplete: "off" });
    fill(
      review,
      answer && [planView(answer.plan), [...offered].map(loss)],
      answer?.outcome === "nothing-to-do" && h("p", { class: "notice" }, "There is nothing to do."),
      canBegin && typed && h("label", {}, `Type ${typed} to confirm`, word),
    );
    const kind = answer?.plan.steps.some((it) => it.action === "unjoin") || typed ? "danger" : "primary";
    footer.replaceChildren(button("Cancel", () => dialog.close()));
    if (answer && fields) footer.append(button("Back", () => show(null)));
    if (!answer) footer.append(h("button", { class: "primary" }, "Show plan"));
    else footer.append(h("button", { class: kind, disabled: !canBegin }, verb));
    // Not the confirming button: a second Enter must not approve a plan unread.
    (answer ? review : inputs.querySelector("input"))?.focus();
  }

  /**
   * @param {[string, string]} offer
   * @returns {HTMLElement}
   */
  function loss([name, words]) {
    const change = () => {
      if (!accepted.delete(name)) accepted.add(name);
      ask({ dryRun: "true" });
    };
    return h("label", { class: "check loss" }, h("input", { type: "checkbox", checked: accepted.has(name), change }), words);
  }

  /** @param {Record<string, string>} terms */
  async function ask(terms) {
    if (isBusy) return;
    try {
      const request = order(new FormData(form));
      isBusy = true;
      fill(problem, h("p", { class: "notice busy" }, terms.dryRun ? "Planning…" : "Beginning…"));
      /** @type {Answer} */
      const answer = await send(request, { ...terms, accept: [...accepted].join(",") });
      fill(problem);
      if (answer.outcome !== "begun") return show(answer);
      dialog.close();
      location.hash = then;
    } catch (error) {
      if (error instanceof Refusal && error.body.plan) show(/** @type {Answer} */ (error.body));
      fill(problem, h("p", { class: "notice bad" }, explain(error)));
      problem.scrollIntoView({ block: "nearest" });
    } finally {
      isBusy = false;
    }
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    ask(reviewed ? { approval: reviewed.approval } : { dryRun: "true" });
  });
  const dialog = open(title, form);
  show(null);
  if (!fields) ask({ dryRun: "true" });
}
