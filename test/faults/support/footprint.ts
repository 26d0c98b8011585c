import { readdirSync, readFileSync } from "node:fs";
import { hostVeths, SAVE_LEGACY, type TestNode } from "../../support/index.ts";

export const STATE_DIRECTORY = "/var/lib/cni";

/** These belong to a network, and outlive its pods. */
const SHARED_FILES = /\/(lock|index|last_reserved_ip\.\d+|\.subnets\/.*)$/;

/** The path of every file in the state directory. */
export function stateFiles(node: TestNode): string[] {
  if (!node.exists(STATE_DIRECTORY)) return [];
  const root = node.path("");
  return readdirSync(root + STATE_DIRECTORY, { recursive: true, withFileTypes: true })
    .filter((entry) => !entry.isDirectory())
    .map((entry) => `${entry.parentPath.slice(root.length)}/${entry.name}`)
    .sort();
}

/** A line for each file that belongs to a pod, with its content. */
export function podFiles(node: TestNode): string[] {
  const files = stateFiles(node).filter((file) => !SHARED_FILES.test(file));
  return files.map((file) => `file ${file} ${JSON.stringify(readFileSync(node.path(file), "latin1"))}`);
}

function podRules(node: TestNode): string[] {
  const [ruleset, ...legacy] = node.sh(`nft -s -j list ruleset; ${SAVE_LEGACY}`).split("\n");
  const inNftables = JSON.parse(ruleset).nftables.flatMap(({ set, chain, rule }) => {
    if (set) return (set.elem ?? []).map((element) => `element ${JSON.stringify(element)}`);
    if (chain && !chain.hook) return [`chain ${chain.name}`];
    return rule && rule.table !== "flannelette" ? [`rule ${rule.chain} ${JSON.stringify(rule.expr)}`] : [];
  });
  return [...inNftables, ...legacy.filter((line) => /^-A |^:\S+ - /.test(line)).map((line) => `legacy ${line}`)];
}

/**
 * All that pods hold on a node, one line for each file, veth and rule. It asks for no owner's name, so it also shows
 * what has none: an empty lease, or a veth without its alias. A node with no pods has an empty footprint.
 */
export function footprint(node: TestNode): string[] {
  return [
    ...podFiles(node),
    ...hostVeths(node).map((veth) => `veth ${veth.ifindex} ${veth.ifname} ${veth.master} ${veth.ifalias}`),
    ...podRules(node),
  ].sort();
}

export function expectFootprint(node: TestNode, expected: string[], when: string) {
  const actual = footprint(node);
  const differences = [
    ...actual.filter((line) => !expected.includes(line)).map((line) => `left: ${line}`),
    ...expected.filter((line) => !actual.includes(line)).map((line) => `lost: ${line}`),
  ];
  if (differences.length > 0) throw new Error(`${when}:\n${differences.join("\n")}`);
}
