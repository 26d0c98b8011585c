// The bridge itself: its kind, its room for ports, and an address that an earlier subnet left on it.
import { bridgeFullAdvice, MAX_PORTS } from "../../attachments/bridge/device.ts";
import { isSuperseded } from "../../attachments/bridge/gateway.ts";
import { isAmong, type Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { Area } from "../../node/findings/areas.ts";
import { Drift } from "../../node/findings/drift.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { byAdvice, byCommand, byRecreating, fixText } from "../../node/findings/remedies.ts";
import { describePod } from "../../node/spec/pods.ts";
import { counted, shellWord, someOf } from "../../node/wording.ts";
import type { NetworkView } from "../paths/network-view.ts";
import type { DriftLog } from "./drift-log.ts";
import { noteGap } from "./gaps.ts";

function somePrefixes(prefixes: readonly Prefix[]): string {
  return someOf(prefixes.map((prefix) => prefix.text));
}

function checkOldAddress(findings: Findings, { spec, network, host }: NetworkView, bridge: Link): void {
  const gateways: readonly Prefix[] = network.sets.length === 0 ? [] : spec.gateways;
  const present = host.addressesOn(bridge);
  // Once its gateway is there, ADD leaves the family's other addresses alone.
  const missing = gateways.filter((gateway) => !isAmong(gateway, present));
  const old = present.filter(
    (address) =>
      !isAmong(address, gateways) && missing.some((gateway) => isSuperseded(address, gateway, network.isFlannel)),
  );
  if (old.length === 0) return;

  const pods = spec.podsOfOtherSubnets();
  const remedies = pods.map((pod) => byRecreating(pod));
  if (pods.length > 0 && network.isFlannel) {
    remedies.push(byAdvice("the next ADD then replaces the address (a drain would leave DaemonSet pods behind)"));
  } else {
    for (const { text } of old) remedies.push(byCommand(`ip address del ${text} dev ${shellWord(bridge.name)}`));
  }
  const names = pods.length === 0 ? "" : `: ${someOf(pods.map((pod) => describePod(pod)))}`;
  const attached = `${counted(pods.length, "pod")} ${pods.length === 1 ? "is" : "are"} attached${names}`;
  const evidence = `it has ${somePrefixes(old)} instead of ${somePrefixes(missing)}, and ${attached}`;
  findings.problem(
    "old-bridge-address",
    `${bridge.name} has the address of another subnet`,
    evidence,
    fixText(remedies),
  );
}

export function checkBridge({ findings, notes }: Area, view: NetworkView): void {
  const { spec, network, host } = view;
  if (!network.usesBridge()) {
    notes.push(`${network.conf.name} uses ${network.delegateType()} instead`);
    return;
  }
  const name = network.bridge();
  const bridge = host.linkNamed(name);
  const isAwaited = bridge === undefined && spec.pods.length === 0;
  notes.push(isAwaited ? `${name} comes with the first pod` : `${name}, ${counted(spec.pods.length, "pod")}`);
  if (bridge === undefined) return;
  if (bridge.kind !== "bridge") {
    const evidence = `it is a link of the kind ${bridge.kind || "device"}`;
    const fix = `ip link del ${shellWord(name)}  # or set ${network.optionPath("bridge")} to another name`;
    findings.problem("bridge-unusable", `${name} is not a bridge`, evidence, fix);
    return;
  }
  if (network.isRoutedByHost()) checkOldAddress(findings, view, bridge);
  const ports = host.inventory.portsOf(name).length;
  if (ports >= MAX_PORTS)
    findings.problem("bridge-unusable", `${name} is full`, `it has ${ports} ports`, bridgeFullAdvice(name));
}

/** Reports the pods of a subnet that the node no longer has, and counts the pods that could not be entered. */
export function checkPods(area: Area, log: DriftLog, { spec, host }: NetworkView): void {
  // Entering a pod takes the capability SYS_ADMIN, which a monitoring container goes without.
  const unseen = spec.pods.filter((pod) => host.interiorOf(pod.port.link) === undefined).length;
  if (unseen > 0) noteGap(area, `the inside of ${counted(unseen, "pod")} was not seen`);
  if (area.findings.has("old-bridge-address")) return;
  const summary = `pods are outside the node's subnet, ${somePrefixes(spec.subnets)}`;
  for (const pod of spec.podsOfOtherSubnets())
    log.add(new Drift("bridge", "stray-pods", summary, describePod(pod), byRecreating(pod)).in(pod));
}
