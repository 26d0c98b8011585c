import { expect } from "vitest";
import {
  filesUnder,
  hostVeths,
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
}

/** Installs kube-flannel's conflist with our flannel and Debian's chained plugins, but no bridge or host-local. */
export function installStockNetwork(node: TestNode, { cniVersion, flannel, bandwidth }: Variation = {}) {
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
  node.installUpstream(...chained.map(({ type }) => type));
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
  const words = [nftRuleset(node), ...iptablesNat(node, 4), ...iptablesNat(node, 6)].join(" ").split(/[\s,/]+/);
  expect({
    leases: leases(node),
    files: [...filesUnder(node, SAVED_CONFIGS), ...records],
    veths: hostVeths(node).map(({ ifname }) => ifname),
    inRules: addresses.filter((address) => words.includes(address)),
  }).toEqual({ leases: {}, files: [], veths: [], inRules: [] });
}
