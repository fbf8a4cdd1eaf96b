// The token is kept for this tab alone, and never in a cookie, so no other site can make use of it.
const TOKEN = "poolkeeper-token";

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{error?: {message: string}} & Partial<Answer>} body
   */
  constructor(status, body) {
    super(body.error?.message ?? `the server answered ${status}`);
    this.status = status;
    this.body = body;
  }
}

/** @param {string | null} token */
export function setToken(token) {
  if (token) sessionStorage.setItem(TOKEN, token);
  else sessionStorage.removeItem(TOKEN);
}

/** @returns {boolean} */
export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/**
 * @template T
 * @param {Order} order
 * @param {Record<string, string>} query
 * @returns {Promise<T>}
 */
export async function send({ method, path, body }, query = {}) {
  const token = sessionStorage.getItem(TOKEN) ?? "";
  const headers = new Headers({ "Content-Type": "application/json" });
  // That is how Keystone's tokens begin.
  if (token.startsWith("gAAAA")) headers.set("X-Auth-Token", token);
  else headers.set("Authorization", `Bearer ${token}`);
  const address = `api/v1/${path}?${new URLSearchParams(query)}`;
  const response = await fetch(address, { method, headers, body: JSON.stringify(body) });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Refusal(response.status, answer);
  return answer;
}

/**
 * @template T
 * @param {string} path
 * @param {Record<string, string>} query
 * @returns {Promise<T>}
 */
export function get(path, query = {}) {
  return send({ method: "GET", path }, query);
}

/**
 * For a part of a page that this caller may have no right to.
 * @template T
 * @param {Promise<T>} asking
 * @returns {Promise<T | null>}
 */
export function ifAllowed(asking) {
  return asking.catch((error) => (error instanceof Refusal && error.status === 403 ? null : Promise.reject(error)));
}

/**
 * @param {unknown} error
 * @returns {string}
 */
export function explain(error) {
  if (error instanceof TypeError) return "The server does not answer.";
  return error instanceof Error ? error.message : String(error);
}
