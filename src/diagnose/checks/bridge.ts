// The bridge itself: its kind, its room for ports, and an address that an earlier subnet left on it.
import { bridgeFullAdvice, MAX_PORTS } from "../../attachments/bridge/device.ts";
import { isSuperseded } from "../../attachments/bridge/gateway.ts";
import { Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { Area } from "../../node/findings/areas.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { byAdvice, byCommand, byRecreating, byRepair, fixText } from "../../node/findings/remedies.ts";
import { counted, shellWord, someOf } from "../../node/wording.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import { describePod } from "../../node/snapshot/pods.ts";
import { Fault } from "../paths/fault.ts";
import { bridgeFault } from "../paths/link-faults.ts";
import type { FaultLog } from "./fault-log.ts";

function checkOldAddress(findings: Findings, snapshot: NetworkSnapshot, bridge: Link): void {
  const { host, network } = snapshot;
  const ranges = network.sets.flatMap((set) => [...set.ranges]);
  const gateways = ranges.map((range) => new Prefix(range.gateway, range.subnet.length));
  const present = host.addressesOn(bridge);
  const isAmong = (prefix: Prefix, others: readonly Prefix[]): boolean =>
    others.some((other) => other.text === prefix.text);
  // Once its gateway is there, ADD leaves the family's other addresses alone.
  const missing = gateways.filter((gateway) => !isAmong(gateway, present));
  const old = present.filter(
    (address) =>
      !isAmong(address, gateways) && missing.some((gateway) => isSuperseded(address, gateway, network.isFlannel)),
  );
  if (old.length === 0) return;

  const pods = snapshot.podsOfOtherSubnets();
  const remedies = pods.map((pod) => byRecreating(pod));
  if (pods.length > 0 && network.isFlannel) {
    remedies.push(byAdvice("the next ADD then replaces the address (a drain would leave DaemonSet pods behind)"));
  } else {
    for (const address of old)
      remedies.push(byCommand(`ip address del ${address.text} dev ${shellWord(bridge.name)}`, undefined));
  }
  const names = pods.length === 0 ? "" : `: ${someOf(pods.map((pod) => describePod(pod)))}`;
  const attached = `${counted(pods.length, "pod")} ${pods.length === 1 ? "is" : "are"} attached${names}`;
  findings.problem(
    "old-bridge-address",
    `${bridge.name} has the address of another subnet`,
    `it has ${someOf(old.map((address) => address.text))} instead of ${someOf(missing.map((gateway) => gateway.text))}, and ${attached}`,
    fixText(remedies),
  );
}

export function checkBridge(area: Area, faults: FaultLog, snapshot: NetworkSnapshot): void {
  const { host, network, pods } = snapshot;
  const { findings } = area;
  if (!network.usesBridge()) {
    area.notes.push(`${network.conf.name} uses ${network.delegateType()} instead`);
    return;
  }
  const bridge = host.linkNamed(network.bridge());
  area.notes.push(
    `${network.bridge()}${bridge === undefined && pods.length === 0 ? " comes with the first pod" : `, ${counted(pods.length, "pod")}`}`,
  );
  if (bridge === undefined) return;
  if (bridge.kind !== "bridge") {
    const fix = `ip link del ${shellWord(bridge.name)}  # or set ${network.optionPath("bridge")} to another name`;
    findings.problem(
      "bridge-unusable",
      `${bridge.name} is not a bridge`,
      `it is a link of the kind ${bridge.kind || "device"}`,
      fix,
    );
    return;
  }
  if (network.isRoutedByHost()) checkOldAddress(findings, snapshot, bridge);
  const ports = host.inventory.portsOf(bridge.name).length;
  if (ports >= MAX_PORTS) {
    findings.problem(
      "bridge-unusable",
      `${bridge.name} is full`,
      `it has ${ports} ports`,
      bridgeFullAdvice(bridge.name),
    );
  }
  if (pods.length === 0) return;
  faults.add(bridgeFault(snapshot));
  if (snapshot.config?.promiscMode === true && !bridge.isPromiscuous) {
    const summary = "pods cannot reach themselves through a Service";
    const evidence = `${bridge.name} is not promiscuous, although the config has promiscMode`;
    faults.add(new Fault("bridge", "port-options", summary, evidence, byRepair(snapshot.directories)));
  }
}
