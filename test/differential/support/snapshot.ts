// All that a plugin can have changed, with what is random replaced by what it stands for, so that two nodes compare.
import { statSync } from "node:fs";
import { LEASES, type Namespace, type Pod, type TestNode } from "../../support/index.ts";

const READ_KERNEL = `
  ip -j -d address show; ip -j -d route show table all; bridge -j vlan show
  cd /proc/sys/net; grep -rs '' ipv4/ip_forward ipv4/conf ipv6/conf || true`;

function readKernel(ns: Namespace) {
  const [links, routes, vlans, ...sysctls] = ns.sh(READ_KERNEL).trim().split("\n");
  return {
    links: JSON.parse(links),
    routes: JSON.parse(routes),
    vlans: JSON.parse(vlans),
    sysctls: sysctls.map((line) => line.split(":")),
  };
}

function omit(object = {}, keys: RegExp) {
  return Object.fromEntries(Object.entries(object).filter(([key]) => !keys.test(key)));
}

function sorted<T>(items: T[]) {
  return items.toSorted((a, b) => JSON.stringify(a).localeCompare(JSON.stringify(b)));
}

// Identities, timers, and states that the kernel reaches by itself a moment later.
const INCIDENTAL = /_timer$|^(bridge_id|root_id|id|no|state|designated_port|topology_change\w*)$/;

function describeLink(link) {
  const addresses = link.addr_info.filter(({ scope }) => scope === "global");
  return {
    kind: link.linkinfo?.info_kind,
    mac: link.link_type === "ether" ? link.address : undefined,
    mtu: link.mtu,
    up: link.flags.includes("UP"),
    promiscuous: link.flags.includes("PROMISC"),
    master: link.master,
    alias: link.ifalias,
    queues: link.num_tx_queues,
    queueLength: link.txqlen ?? 0,
    settings: omit(link.linkinfo?.info_data, INCIDENTAL),
    portSettings: omit(link.linkinfo?.info_slave_data, INCIDENTAL),
    addresses: sorted(addresses.map((address) => omit(address, /^(tentative|label)$/))),
  };
}

function describeKernel({ links, routes, vlans, sysctls }: ReturnType<typeof readKernel>) {
  const automatic = ({ type, dst }) => type !== "unicast" || dst === "fe80::/64";
  return {
    links: Object.fromEntries(links.map((link) => [link.ifname, describeLink(link)])),
    routes: sorted(routes.filter((route) => !automatic(route)).map((route) => omit(route, /^flags$/))),
    vlans: Object.fromEntries(vlans.map((port) => [port.ifname, port.vlans])),
    sysctls: Object.fromEntries(sysctls),
  };
}

/** The content and mode of every file that host-local knows, by network and name. */
export function leaseFiles(node: TestNode) {
  const networks = node.list(LEASES).filter((name) => name !== ".flannelette");
  const files = networks.flatMap((network) => node.list(`${LEASES}/${network}`).map((name) => `${network}/${name}`));
  const describe = (path: string) => ({
    text: node.read(path),
    mode: (statSync(node.path(path)).mode & 0o777).toString(8),
  });
  return Object.fromEntries(files.map((file) => [file, describe(`${LEASES}/${file}`)]));
}

/** The rules of iptables' nat tables and of nftables' other tables, one to a line. `path` decides the iptables variant. */
export function firewall(node: TestNode, path?: string) {
  // Most nodes have no rules, and one program can tell that. The usual variant of iptables keeps its tables in nftables.
  if (path === undefined && node.must(["nft", "list", "tables"]) === "") return [];
  const script = `
    { iptables-save -t nat; ip6tables-save -t nat; } | grep -E '^(-A|:CNI)' || true
    nft list tables | grep -Ev '^table ip6? (nat|filter)$' | while read -r table; do nft list $table; done`;
  const text = node.must(["sh", "-ec", script], path === undefined ? {} : { env: { PATH: path } });
  return text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
}

export function snapshot(node: TestNode, pods: Pod[]) {
  const host = readKernel(node);
  const inPods = pods.map((pod) => ({ pod, kernel: readKernel(pod) }));

  const names = new Map<string, string>();
  const nameMac = (mac: string, owner: string) => names.has(mac) || names.set(mac, `<MAC of ${owner}>`);
  // An unpinned bridge borrows a port's MAC, so ports are named first.
  for (const { pod, kernel } of inPods) {
    for (const link of kernel.links.filter(({ link_index }) => link_index !== undefined)) {
      const peer = host.links.find(({ ifindex }) => ifindex === link.link_index);
      names.set(peer.ifname, `<peer of ${pod.name} ${link.ifname}>`);
      nameMac(peer.address, names.get(peer.ifname)!);
      // Tests request MACs from this block, and a request must show.
      if (!link.address.startsWith("02:00:00:00:")) nameMac(link.address, `${pod.name} ${link.ifname}`);
    }
  }
  // A VLAN's gateway is a veth with both ends on the host.
  for (const port of host.links.filter(({ master, link }) => master && link)) {
    names.set(port.ifname, `<peer of ${port.link}>`);
    nameMac(port.address, names.get(port.ifname)!);
  }
  for (const link of host.links.filter(({ ifname }) => ifname !== "lo")) nameMac(link.address, link.ifname);

  /** Replaces the random names in anything that came from this node. */
  const anonymise = (value) =>
    JSON.parse(JSON.stringify(value).replace(/veth[0-9a-f]{8}|(\w\w:){5}\w\w/g, (name) => names.get(name) ?? name));
  const state = {
    host: describeKernel(host),
    pods: Object.fromEntries(inPods.map(({ pod, kernel }) => [pod.name, describeKernel(kernel)])),
    firewall: firewall(node),
  };
  return { state: anonymise(state), anonymise };
}
