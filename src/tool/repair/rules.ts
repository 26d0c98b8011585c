// Giving live pods their masquerade and MAC spoof check back.
import { isMasqueradeWhole, masqueradeAgain } from "../../attachments/masquerade.ts";
import { IPTABLES_MASQUERADE, NFT_MASQUERADE, type VethAlias } from "../../attachments/veths/alias.ts";
import { Firewall } from "../../diagnose/firewall/firewall.ts";
import { factsOf } from "../../diagnose/firewall/host-facts.ts";
import { firstPacket } from "../../diagnose/firewall/packet.ts";
import { Address, type Family } from "../../ip/address.ts";
import { parseMac } from "../../ip/mac.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import { describePod } from "../../node/snapshot/pods.ts";
import { enableSpoofCheck, listSpoofChecks } from "../../rules/spoof-check.ts";
import { type OwnPod, whileAlive } from "./own-pods.ts";
import { lost, type RepairPlan } from "./plan.ts";

/** Stand for the outside when the firewall is asked what it would do. No packet is sent to them. */
function outsideAddress(family: Family): Address {
  return new Address(Buffer.from(family === 4 ? "cb007101" : "20010db8000000000000000000000001", "hex"));
}

/** Asks the whole ruleset, since the rule may be in either kind of iptables or in upstream's nftables table. */
function mayBeTranslated(firewall: Firewall, snapshot: NetworkSnapshot, address: Address): boolean {
  const outside = outsideAddress(address.family);
  const route = snapshot.host.routeTo(outside);
  const judgement = firewall.trace("postrouting", firstPacket("tcp", address, outside, 443), {
    incoming: snapshot.gatewayLinkName(),
    outgoing: snapshot.host.linkAt(route.linkIndex)?.name,
    incomingPort: undefined,
    outgoingPort: undefined,
    masqueradeAs: route.preferredSource ?? outside,
  });
  return judgement.translatedBy !== undefined || judgement.isTranslationUnsure;
}

/** Upstream's pods get rules in its own iptables form, which its DEL removes as well as ours. */
function usesIptables({ pod, port }: OwnPod): boolean {
  const alias = pod.port.alias;
  if (alias !== undefined) return alias.rules.includes(IPTABLES_MASQUERADE);
  return !pod.port.isOurs && port.config.masquerade !== "none";
}

function usesNftables({ pod }: OwnPod): boolean {
  return pod.port.alias?.rules.includes(NFT_MASQUERADE) === true;
}

export function planMasquerade(plan: RepairPlan, snapshot: NetworkSnapshot, pods: readonly OwnPod[]): void {
  using firewall = new Firewall(factsOf(snapshot.host));
  const isLost = (own: OwnPod, address: Prefix): boolean => {
    const alias = own.pod.port.alias;
    if (alias !== undefined) return !isMasqueradeWhole(snapshot.host.tables, own.owner, alias, address);
    return usesIptables(own) && !mayBeTranslated(firewall, snapshot, address.address);
  };
  const unmasqueraded = pods.filter((own) => own.pod.addresses.some((address) => isLost(own, address)));
  for (const own of unmasqueraded) {
    const rules = [usesNftables(own) ? NFT_MASQUERADE : IPTABLES_MASQUERADE];
    const alias: VethAlias = { rules, addresses: own.pod.addresses, listsAddresses: true, owner: own.owner };
    plan.add([lost("masquerade", `of ${describePod(own.pod)}`, "missing", own.owner.containerId)], (host) => {
      whileAlive(host, own, () => {
        masqueradeAgain(host, own.owner, alias);
      });
    });
  }
}

export function planSpoofChecks(plan: RepairPlan, snapshot: NetworkSnapshot, pods: readonly OwnPod[]): void {
  const guarded = pods.filter((own) => own.port.config.macSpoofCheck);
  if (guarded.length === 0) return;
  const checked = new Set<string>(listSpoofChecks(snapshot.host.nft).map((check) => check.veth));
  for (const own of guarded.filter((candidate) => !checked.has(candidate.port.link.name))) {
    const pod = own.pod;
    const owner = own.owner;
    // The runtime's cache has the MAC that the pod was given, which it may have changed while nothing checked.
    const given = pod.cached?.result.interfaces.find((link) => link.sandbox !== "" && link.name === owner.ifName);
    const mac = parseMac(given?.mac ?? "") ?? snapshot.visitor.interiorOf(pod)?.link.mac;
    if (mac === undefined) continue;
    plan.add([lost("spoof-check", `of ${describePod(pod)}`, "missing", owner.containerId)], (host) => {
      whileAlive(host, own, () => {
        enableSpoofCheck(host.nft, owner, own.port.link.name, mac);
      });
    });
  }
}
