// The bridge and its ports.
import { addressesHeldBy, type HostVeth, type VethInventory } from "../../attachments/veth-inventory.ts";
import type { Address } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import { listAddresses } from "../../netlink/route/address.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { MAX_PORTS } from "../../plugins/bridge/bridge-device.ts";
import { isSuperseded } from "../../plugins/bridge/gateway.ts";
import { bridgeFullAdvice } from "../../plugins/bridge/veth.ts";
import { type Directories, toolCommand } from "../node/directories.ts";
import type { Network } from "../node/network.ts";
import type { Findings } from "../report/findings.ts";
import { counted, shellWord, someOf } from "../report/wording.ts";

const RECREATE = "delete these pods, so that they are made anew";

function describePort(port: HostVeth): string {
  const address = addressesHeldBy(port).at(0);
  return address === undefined ? port.link.name : `${port.link.name} (${address.text})`;
}

function isOld(address: Prefix, gateways: readonly Prefix[], missing: readonly Prefix[], network: Network): boolean {
  if (gateways.some((gateway) => gateway.text === address.text)) return false;
  return missing.some((gateway) => isSuperseded(address, gateway, network.isFlannel));
}

function checkAddress(findings: Findings, network: Network, host: Netlink, bridge: Link, pods: number): void {
  const ranges = network.sets.flatMap((set) => [...set.ranges]);
  const gateways = ranges.map((range) => new Prefix(range.gateway, range.subnet.length));
  const present = listAddresses(host, bridge.index)
    .filter((entry) => entry.isGlobal)
    .map((entry) => entry.prefix);
  // Once its gateway is there, ADD leaves the family's other addresses alone.
  const missing = gateways.filter((gateway) => !present.some((address) => address.text === gateway.text));
  const old = present.filter((address) => isOld(address, gateways, missing, network));
  if (old.length === 0) return;
  const removal = old.map((address) => `ip address del ${address.text} dev ${shellWord(bridge.name)}`).join("; ");
  const attached = `${counted(pods, "pod")} ${pods === 1 ? "is" : "are"} attached`;
  findings.problem(
    "old-bridge-address",
    `${bridge.name} has the address of another subnet`,
    `it has ${someOf(old.map((address) => address.text))} instead of ${someOf(missing.map((gateway) => gateway.text))}, and ${attached}`,
    `${pods > 0 ? "drain the node, or delete its pods; then " : ""}${removal}` +
      (network.isFlannel ? " (flannelette does that itself at the first ADD that finds no pod attached)" : ""),
  );
}

function isOwnAddress(network: Network, address: Address): boolean {
  return network.subnets().some((subnet) => subnet.contains(address));
}

function belongsTo(port: HostVeth, network: Network): boolean {
  const owner = port.alias?.owner;
  if (owner !== undefined) return owner.network === network.conf.name;
  return addressesHeldBy(port).some((address) => isOwnAddress(network, address));
}

function checkDetached(findings: Findings, network: Network, inventory: VethInventory): void {
  const detached = inventory.detachedPorts().filter((port) => belongsTo(port, network));
  if (detached.length === 0) return;
  const bridge = shellWord(network.bridge());
  findings.problem(
    "detached-pods",
    `${counted(detached.length, "pod")} cut off from ${network.bridge()}, as when it has been deleted`,
    `on no bridge: ${someOf(detached.map((port) => describePort(port)))}`,
    `${RECREATE}; or, once the bridge is back, for each: ip link set <veth> master ${bridge}`,
  );
}

function checkMtus(findings: Findings, network: Network, inventory: VethInventory): void {
  const ports = inventory.portsOf(network.bridge()).filter((port) => port.link.kind === "veth");
  const configured = Number(network.delegate.root.peek("mtu").value.text);
  const wanted = configured > 0 ? configured : (ports.at(0)?.link.mtu ?? 0);
  const odd = ports.filter((port) => port.link.mtu !== wanted);
  if (odd.length > 0) {
    findings.warning(
      "mixed-mtu",
      "pods have different MTUs, so large packets may be lost",
      `${configured > 0 ? "new" : "other"} pods have ${wanted}, but ${someOf(odd.map((port) => `${describePort(port)} has ${port.link.mtu}`))}`,
      RECREATE,
    );
  }
  const overlayMtu = network.env?.mtu ?? 0;
  if (overlayMtu > 0 && configured > overlayMtu) {
    findings.warning(
      "mixed-mtu",
      "pods have a larger MTU than flannel's overlay, so large packets may be lost",
      `${network.optionPath("mtu")} is ${configured}, and FLANNEL_MTU is ${overlayMtu}`,
      `remove that option from ${network.file.path}, and recreate the pods`,
    );
  }
}

function checkDuplicates(
  findings: Findings,
  directories: Directories,
  network: Network,
  inventory: VethInventory,
): void {
  const firstHolders = new Map<string, string>();
  for (const port of [...inventory.portsOf(network.bridge()), ...inventory.detachedPorts()]) {
    for (const address of addressesHeldBy(port).filter((held) => isOwnAddress(network, held))) {
      const first = firstHolders.get(address.text) ?? port.link.name;
      firstHolders.set(address.text, first);
      if (first === port.link.name) continue;
      findings.problem(
        "duplicate-address",
        `two pods hold ${address.text}`,
        `${address.text} is behind both ${first} and ${port.link.name}`,
        `delete both pods, so that they are made anew; \`${toolCommand(directories, "leases")}\` shows whose lease it is`,
      );
    }
  }
}

export function checkBridge(findings: Findings, directories: Directories, network: Network): void {
  using host = network.openHostNetwork();
  const inventory = host.inventory();
  const bridge = inventory.links.find((link) => link.name === host.bridge);
  if (bridge !== undefined && bridge.kind !== "bridge") {
    const fix = `ip link del ${shellWord(bridge.name)}, or set ${network.optionPath("bridge")} to another name`;
    findings.problem(
      "bridge-unusable",
      `${bridge.name} is not a bridge`,
      `it is a link of the kind ${bridge.kind || "device"}`,
      fix,
    );
  } else if (bridge !== undefined) {
    const ports = inventory.portsOf(host.bridge).length;
    if (network.isRoutedByHost()) checkAddress(findings, network, host.socket, bridge, ports);
    if (ports >= MAX_PORTS) {
      findings.problem(
        "bridge-unusable",
        `${bridge.name} is full`,
        `it has ${ports} ports`,
        bridgeFullAdvice(bridge.name),
      );
    }
  }
  checkDetached(findings, network, inventory);
  checkMtus(findings, network, inventory);
  checkDuplicates(findings, directories, network, inventory);
}
