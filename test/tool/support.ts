// A node with a release unpacked on it, and ways to run the tool there.
import { readFileSync } from "node:fs";
import { expect } from "vitest";
import {
  BINARY,
  CHECKOUT,
  CNI_PATH,
  newNode,
  STOCK_CONFIG,
  type NodeOptions,
  type TestNode,
} from "../support/index.ts";

export const RELEASE = "/opt/release";
export const TOOL = `${RELEASE}/flannelette`;
export const CONF_DIR = "/etc/cni/net.d";
export const CONFLIST = `${CONF_DIR}/10-flannel.conflist`;
export const FLANNEL = `${CNI_PATH}/flannel`;
export const KEPT = `${FLANNEL}.before-flannelette`;
export const STOCK_TEXT = readFileSync(`${CHECKOUT}/conf-examples/stock.conflist`, "utf8");

/** Stands in for a plugin that is not ours. It leaves a trace if anything runs it. */
export function foreignPlugin(version = "1") {
  return `#!/bin/sh\n# upstream ${version}\n: >/run/foreign-plugin-ran\n`;
}

export async function bareNode(options?: NodeOptions) {
  const node = await newNode(options);
  node.sh(`mkdir ${RELEASE}; cp "$1" ${RELEASE}/flannel; cp "$2" ${TOOL}`, BINARY, `${CHECKOUT}/dist/flannelette`);
  return node;
}

/** Only where the machine has loaded br_netfilter does a node have its settings. */
export function hasBridgeNetfilter(node: TestNode) {
  return node.run(["test", "-d", "/proc/sys/net/bridge"]).status === 0;
}

export function setSysctl(node: TestNode, name: string, value: number) {
  node.sh(`echo ${value} >/proc/sys/net/${name}`);
}

/** As kubeadm and kube-flannel leave it, with our plugin in place. */
export async function stockNode(options?: NodeOptions) {
  const node = await bareNode(options);
  node.must(["cp", `${RELEASE}/flannel`, FLANNEL]);
  node.installUpstream("portmap", "loopback");
  node.write(CONFLIST, STOCK_TEXT);
  setSysctl(node, "ipv4/ip_forward", 1);
  setSysctl(node, "ipv6/conf/all/forwarding", 1);
  if (hasBridgeNetfilter(node)) {
    for (const name of ["iptables", "ip6tables"]) setSysctl(node, `bridge/bridge-nf-call-${name}`, 1);
  }
  return node;
}

/** The stock list as text. `delegate` adds to the stock delegate, `entry` to flannel's entry and `top` to the list. */
export function conflist(delegate = {}, entry = {}, top = {}) {
  const list = JSON.parse(STOCK_TEXT);
  Object.assign(list.plugins[0], { delegate: { ...STOCK_CONFIG.delegate, ...delegate } }, entry);
  return JSON.stringify({ ...list, ...top });
}

export function tool(node: TestNode, ...args: string[]) {
  return node.run([TOOL, ...args]);
}

/** Runs with --json. Whatever the outcome, that is one object and nothing on stderr. */
export function toolJson(node: TestNode, ...args: string[]) {
  const { status, stdout, stderr } = tool(node, ...args, "--json");
  expect(stderr).toBe("");
  const json = JSON.parse(stdout);
  expect(json.ok).toBe(status === 0);
  return { status, ...json };
}

export function idsOf(report: { findings: { id: string }[] }) {
  return report.findings.map((finding) => finding.id);
}

function diagnose(node: TestNode, args: string[]) {
  const report = toolJson(node, "doctor", ...args);
  const unavoidable = hasBridgeNetfilter(node) ? "" : "no-br-netfilter";
  return { ...report, findings: report.findings.filter((finding) => finding.id !== unavoidable) };
}

export function expectHealthy(node: TestNode, ...args: string[]) {
  expect(diagnose(node, args)).toMatchObject({ status: 0, findings: [] });
}

function expectOnly(node: TestNode, severity: string, id: string, phrases: string[], args: string[]) {
  const { status, findings } = diagnose(node, args);
  expect(findings).toMatchObject([{ severity, id }]);
  expect(status).toBe(severity === "problem" ? 1 : 0);
  const [{ summary, evidence, fix }] = findings;
  for (const part of [summary, evidence, fix]) expect(part).not.toBe("");
  for (const phrase of phrases) expect(`${summary}\n${evidence}\n${fix}`).toContain(phrase);
  return findings[0];
}

/** doctor finds this and nothing else. */
export function expectProblem(node: TestNode, id: string, phrases: string[] = [], args: string[] = []) {
  return expectOnly(node, "problem", id, phrases, args);
}

export function expectWarning(node: TestNode, id: string, phrases: string[] = []) {
  return expectOnly(node, "warning", id, phrases, []);
}

/** Every file with its inode, size and times, the links, the addresses, and the firewall's tables. */
export function everything(node: TestNode) {
  return node.sh(`
    find /opt /etc/cni /var/lib /run -path /run/netns -prune -o -printf '%p %i %s %m %T@ %C@\\n' | sort
    ip -o link | cut -d: -f1,2; ip -o -4 address; nft -s list ruleset
    cat /proc/self/net/ip_tables_names /proc/self/net/ip6_tables_names 2>/dev/null || :`);
}

export function isOurPlugin(node: TestNode, path = FLANNEL) {
  return node.run(["cmp", `${RELEASE}/flannel`, path]).status === 0;
}

export function addPods(node: TestNode, count: number, config: Record<string, unknown> = STOCK_CONFIG) {
  const pods = node.pods(count);
  for (const pod of pods)
    node.add(pod, config, { args: `IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=${pod.name}` });
  return pods;
}
