// Our plugin on a node of the LAN, installed where the daemon looks for it.
import { STOCK_CONFIG } from "../../../testbed/network.ts";
import { portmapConfig } from "../../support/host-ports.ts";
import { addressesOf, BINARY, type Firewall } from "../../support/node.ts";
import type { LanNode } from "./lan.ts";

export const CONFLIST = "/etc/cni/net.d/10-flannel.conflist";

export function installPlugin(node: LanNode, firewall: Firewall = "iptables-nft") {
  const { cniVersion, name, ...flannel } = STOCK_CONFIG;
  const portmap = { type: "portmap", capabilities: { portMappings: true } };
  node.furnish(BINARY, null);
  node.installOurs("flannel", "portmap", "loopback");
  node.write(CONFLIST, JSON.stringify({ cniVersion, name, plugins: [flannel, portmap] }));
  node.must(["mkdir", "-p", "/var/lib/cni"]);
  return { env: { PATH: node.useFirewall(firewall) } };
}

/** Adds a pod as a runtime would, with these host ports. */
export function runPod(node: LanNode, ports: object[] = []) {
  const pod = node.pod();
  const result = node.add(pod, STOCK_CONFIG);
  const portmap = { ...portmapConfig(ports, result), cniVersion: STOCK_CONFIG.cniVersion };
  if (ports.length > 0) node.add(pod, portmap);
  const remove = () => {
    node.del(pod, portmap);
    node.del(pod, STOCK_CONFIG);
  };
  const mtu = Number(/MTU=(\d+)/.exec(node.read("/run/flannel/subnet.env"))![1]);
  return Object.assign(pod, { addresses: addressesOf(result), mtu, remove });
}
