import { expect } from "vitest";
import {
  filesUnder,
  hostVeths,
  ifbNames,
  iptablesNat,
  leases,
  nftRuleset,
  SAVED_CONFIGS,
  STOCK_CONFIG,
  writeConflist,
  type Namespace,
  type TestNode,
} from "../../support/index.ts";

interface Variation {
  cniVersion?: string;
  /** Added to flannel's entry. */
  flannel?: object;
  /** Chain the bandwidth plugin after portmap. */
  bandwidth?: boolean;
  /** Take loopback and the chained plugins from Debian. */
  upstream?: boolean;
}

/** Installs kube-flannel's conflist and the names that it needs, which leaves out bridge and host-local. */
export function installStockNetwork(node: TestNode, { cniVersion, flannel, bandwidth, upstream }: Variation = {}) {
  const chained = [
    { type: "portmap", capabilities: { portMappings: true } },
    ...(bandwidth ? [{ type: "bandwidth", capabilities: { bandwidth: true } }] : []),
  ];
  const conflist = {
    name: STOCK_CONFIG.name,
    cniVersion: cniVersion ?? STOCK_CONFIG.cniVersion,
    plugins: [{ type: "flannel", delegate: STOCK_CONFIG.delegate, ...flannel }, ...chained],
  };
  node.installOurs("flannel");
  node[upstream ? "installUpstream" : "installOurs"]("loopback", ...chained.map(({ type }) => type));
  writeConflist(node, conflist);
}

/** Fetches the web server's page, asking again while the server starts. */
export function fetchPage(from: Namespace, address: string, port = 80) {
  const url = `http://${address.includes(":") ? `[${address}]` : address}:${port}/`;
  return from.sh('for try in $(seq 200); do timeout 5 busybox wget -qO- "$1" && exit; sleep 0.1; done; exit 1', url);
}

/** For runtimes, whose pods the test cannot name: the node holds nothing of any pod, `addresses` in rules included. */
export function expectNoPods(node: TestNode, addresses: string[]) {
  const records = filesUnder(node, "/var/lib/cni/networks").filter((file) => file.includes("/attachments/"));
  const portRecords = filesUnder(node, "/run/flannelette/portmap").filter((file) => /\/[0-9a-f]{10}$/.test(file));
  const words = [nftRuleset(node), ...iptablesNat(node, 4), ...iptablesNat(node, 6)].join(" ").split(/[\s,/]+/);
  expect({
    leases: leases(node),
    files: [...filesUnder(node, SAVED_CONFIGS), ...records, ...portRecords],
    veths: hostVeths(node).map(({ ifname }) => ifname),
    ifbs: ifbNames(node),
    inRules: addresses.filter((address) => words.includes(address)),
  }).toEqual({ leases: {}, files: [], veths: [], ifbs: [], inRules: [] });
}
