// A cluster's nodes, pods, services and deployments, with the unhealthy ones first.

import { call, withQuery } from "./api.js";
import { Dialog } from "./dialog.js";
import { h, paint } from "./dom.js";
import { age, bytes, capital, count, number } from "./format.js";
import { showPod } from "./pod.js";
import { KINDS, badge } from "./states.js";
import { alertBox, button, loader, pager, searchBox, table } from "./widgets.js";

/** @import { Cluster, Items, Kind, Page, Tally } from "./types.js" */

/** @type {{[K in Kind]: Record<string, (row: Items[K]) => string | null | undefined>}} */
const COLUMNS = {
  nodes: {
    Roles: (node) => [...node.roles, ...(node.schedulable ? [] : ["cordoned"])].join(", "),
    Address: (node) => node.addresses[0],
    Kubelet: (node) => node.kubeletVersion,
    CPU: (node) => node.allocatable.cpu,
    Memory: (node) => bytes(node.allocatable.memory),
  },
  pods: {
    Status: (pod) => pod.reason ?? pod.phase,
    Ready: (pod) => `${pod.readyContainers}/${pod.containers}`,
    Restarts: (pod) => number(pod.restarts),
    Node: (pod) => pod.node,
    Images: (pod) => pod.images?.join(", "),
  },
  services: {
    Type: (service) => service.type,
    Address: (service) => service.clusterIp,
    Ports: (service) => service.ports.join(", "),
    "Ready endpoints": (service) => service.readyEndpoints?.toString(),
  },
  deployments: {
    Ready: (deployment) => `${deployment.readyReplicas}/${deployment.replicas}`,
    Updated: (deployment) => number(deployment.updatedReplicas),
    Images: (deployment) => deployment.images.join(", "),
    Rollout: ({ rollout, podProblems = [] }) => [rollout, podProblems.join(", ")].filter(Boolean).join(": "),
  },
};

/**
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function inventorySection(name, signal) {
  const [tabs, fault] = [h("div", { class: "chips", role: "group", "aria-label": "Kind" }), alertBox()];
  const [caveat, list] = [h("p", { class: "notice" }), h("div")];
  const dialog = new Dialog();
  const open = (/** @type {Items["pods"]} */ pod) =>
    showPod(dialog, { clusters: name, namespace: pod.namespace ?? "", pod: pod.name }, pod.restarts > 0, signal);
  /** @type {Cluster["inventory"]} */
  let summary = null;
  /** @type {Kind | undefined} */
  let chosen;
  let query = { search: "", offset: 0 };

  const load = async () => {
    const inventory = summary;
    search.hidden = !inventory;
    if (!inventory) {
      for (const part of [tabs, caveat]) paint(part, null, () => []);
      return paint(list, null, () => [h("p", { class: "empty" }, "There is no inventory to show for this cluster.")]);
    }
    const having = (/** @type {"unhealthy" | "total"} */ rows) => KINDS.find((kind) => inventory[kind][rows] > 0);
    chosen ??= having("unhealthy") ?? having("total");
    const kind = chosen ?? "nodes";
    paint(tabs, [kind, inventory], () => KINDS.map((each) => tab(each, inventory[each], each === kind)));
    /** @type {Page<Items[Kind]> & {elsewhere: Partial<Record<Kind, number>>}} */
    const page = await call(withQuery(`/ui/inventory/${encodeURIComponent(name)}/${kind}`, query), { signal });
    const { stale, asOf, note } = inventory[kind];
    paint(caveat, [stale, asOf, note], () => [
      stale && asOf && h("b", {}, "Stale: last known ", age(asOf), " ago. "),
      note && capital(note),
    ]);
    const others = KINDS.flatMap((other) => {
      const found = page.elsewhere[other];
      return found ? [button(`found-${other}`, () => choose(other), count(found, other.slice(0, -1)))] : [];
    });
    const none = query.search.trim() ? `No ${kind} match.` : `No ${kind} to show.`;
    paint(list, [kind, page, stale, none], () => [
      others.length > 0 && h("p", { class: "group elsewhere" }, "Matches in other tabs:", ...others),
      page.total > 0 ? rows(kind, page.rows, stale, open) : h("p", { class: "empty" }, none),
      pager(page, (offset) => ask({ offset })),
    ]);
  };
  const reload = loader(fault, load, signal);
  const ask = (/** @type {Partial<typeof query>} */ change) => {
    query = { ...query, offset: 0, ...change };
    reload();
  };
  const choose = (/** @type {Kind} */ kind) => {
    chosen = kind;
    ask({});
  };
  /** @type {(kind: Kind, tally: Tally, pressed: boolean) => HTMLElement} */
  const tab = (kind, { total, unhealthy }, pressed) => {
    const warning = unhealthy > 0 && badge("warn", `${number(unhealthy)} unhealthy`);
    const element = button(kind, () => choose(kind), capital(kind), h("b", {}, number(total)), warning);
    return Object.assign(element, { ariaPressed: String(pressed) });
  };
  const search = searchBox("Search names and namespaces", (text) => ask({ search: text }));
  const tools = h("div", { class: "tools" }, tabs, search);

  return {
    element: h("section", { class: "card" }, h("h2", {}, "Inventory"), tools, fault, caveat, list, dialog.element),
    /** @param {Cluster} cluster */
    update({ inventory }) {
      summary = inventory;
      reload();
    },
  };
}

/**
 * @template {Kind} K
 * @param {K} kind
 * @param {Items[K][]} items
 * @param {boolean} stale
 * @param {(pod: Items["pods"]) => void} open
 */
function rows(kind, items, stale, open) {
  /** @type {[string, (row: Items[K]) => string | null | undefined][]} */
  const columns = Object.entries(COLUMNS[kind]);
  const nameOf = (/** @type {Items[Kind]} */ item) => {
    if (!("phase" in item)) return item.name;
    const opener = button(`pod-${item.namespace}/${item.name}`, () => open(item), item.name);
    return Object.assign(opener, { className: "plain", title: "Show its log and events" });
  };
  const cells = (/** @type {Items[K]} */ item) => [
    h("span", {}, item.namespace && h("span", { class: "dim" }, `${item.namespace} / `), nameOf(item)),
    item.problem
      ? badge("warn", capital(item.problem))
      : stale
        ? badge("quiet", "Was healthy")
        : badge("good", "Healthy"),
    ...columns.map(([, cell]) => cell(item)),
  ];
  return table(["Name", "State", ...columns.map(([heading]) => heading)], items.map(cells));
}
