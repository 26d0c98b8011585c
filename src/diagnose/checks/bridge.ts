// The bridge itself: its kind, its room for ports, and an address that an earlier subnet left on it.
import { bridgeFullAdvice, MAX_PORTS } from "../../attachments/bridge/device.ts";
import { isSuperseded } from "../../attachments/bridge/gateway.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { Area } from "../../node/findings/areas.ts";
import { Drift } from "../../node/findings/drift.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { byAdvice, byCommand, byRecreating, fixText } from "../../node/findings/remedies.ts";
import { describePod } from "../../node/spec/pods.ts";
import { counted, shellWord, someOf } from "../../node/wording.ts";
import type { NetworkView } from "../paths/network-view.ts";
import type { DriftLog } from "./drift-log.ts";

function checkOldAddress(findings: Findings, view: NetworkView, bridge: Link): void {
  const { host } = view;
  const { network } = view.spec;
  const gateways: readonly Prefix[] = network.sets.length === 0 ? [] : view.spec.gateways;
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

  const pods = view.spec.podsOfOtherSubnets();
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

export function checkBridge(area: Area, view: NetworkView): void {
  const { host } = view;
  const { network, pods } = view.spec;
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
  if (network.isRoutedByHost()) checkOldAddress(findings, view, bridge);
  const ports = host.inventory.portsOf(bridge.name).length;
  if (ports >= MAX_PORTS) {
    findings.problem(
      "bridge-unusable",
      `${bridge.name} is full`,
      `it has ${ports} ports`,
      bridgeFullAdvice(bridge.name),
    );
  }
}

/** Reports the pods that are left in a subnet that the node no longer has, and counts those that could not be entered. */
export function checkPods(area: Area, log: DriftLog, { spec, host }: NetworkView): void {
  // Entering a pod takes the capability SYS_ADMIN, which a monitoring container goes without.
  const unseen = spec.pods.filter((pod) => host.interiorOf(pod.port.link) === undefined).length;
  if (unseen > 0) area.notes.push(`the inside of ${counted(unseen, "pod")} was not seen`);
  if (area.findings.has("old-bridge-address")) return;
  const summary = `pods are outside the node's subnet, ${someOf(spec.subnets.map((subnet) => subnet.text))}`;
  for (const pod of spec.podsOfOtherSubnets())
    log.add(new Drift("bridge", "stray-pods", summary, describePod(pod), byRecreating(pod)).in(pod));
}
