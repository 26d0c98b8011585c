// Publishing a pod's host ports. While the stamp vouches for the rules and the ports are free, that costs the same
// however many others there are. Everything else goes through `reconcile`.
import { attachmentTag } from "../../cni/attachment.ts";
import { warn } from "../../cni/messages.ts";
import { parseAddress } from "../../ip/address.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { describeHolder, holderOf, type HostPort } from "./elements.ts";
import { followUp, forwardsIn } from "./follow-up.ts";
import { HOST_IP_LIMIT, hostIPsOf, Ledger, vouchesFor } from "./ledger.ts";
import { claimsOf, describeForward, type Forward, type PortMapping } from "./mapping.ts";
import { noIntent, reconcile, type Survey, tryChanges } from "./reconcile.ts";
import { hasRecordFile, type HostPortRecord, portsOf, type Publication, writeHostPortRecord } from "./records.ts";
import { fingerprintRules, servesMarking } from "./shared-rules.ts";
import { displaceUpstreamHostPorts } from "./upstream.ts";

/** Whether a port on one of `hostIPs` would take some of the packets of a forward that is for every address. */
function isPartlyTaken(nft: Nftables, hostIPs: readonly string[], forward: Forward): boolean {
  if (forward.hostIP !== undefined) return false;
  if (hostIPs.length > HOST_IP_LIMIT) return true;
  const { protocol, hostPort, target, containerPort } = forward;
  return hostIPs.some((text) => {
    const hostIP = parseAddress(text);
    if (hostIP === undefined || hostIP.family !== target.family) return false;
    return holderOf(nft, { protocol, hostIP, hostPort, target, containerPort }) !== undefined;
  });
}

/** Undefined if the quick way was enough. */
function addElements(
  nft: Nftables,
  routes: Netlink,
  record: HostPortRecord,
  ports: readonly HostPort[],
): Survey | undefined {
  const tag = attachmentTag(record.publication.owner);
  using ledger = new Ledger();
  const stamp = ledger.stamp();
  const fingerprint = fingerprintRules(nft);
  const fits = ({ forward, marking }: HostPort): boolean =>
    servesMarking(fingerprint, forward.target.family, marking) && !isPartlyTaken(nft, stamp.hostIPs, forward);
  const isQuick = vouchesFor(stamp, fingerprint) && !hasRecordFile(tag) && ports.every((port) => fits(port));
  const hostIPs = hostIPsOf(stamp.hostIPs, ports);
  // The record of a repeated ADD may no longer list all that its owner has in the kernel.
  if (!isQuick) ledger.unsettle();
  else if (hostIPs.length > stamp.hostIPs.length) ledger.settle(fingerprint, hostIPs);
  writeHostPortRecord(record);
  if (isQuick && tryChanges(nft, (changes) => ports.forEach((port) => changes.add(port)))) return undefined;
  return reconcile(nft, routes, ledger, { winner: tag, isLeaving: noIntent().isLeaving });
}

function warnOfTakeovers(losses: readonly string[]): void {
  const first = losses.at(0);
  if (first === undefined) return;
  const more = losses.length > 1 ? `, and ${losses.length - 1} more` : "";
  warn(`the newest ADD wins a host port, so this one took over ${first}${more}`);
}

/** Gives the owner these ports and no others, taking them from whoever has them. After a failure, remove them. */
export function publishHostPorts(
  nft: Nftables,
  routes: Netlink,
  publication: Publication,
  mappings: readonly PortMapping[],
): void {
  const ports = portsOf(publication, mappings);
  const survey = addElements(nft, routes, { publication, mappings, addedAt: Date.now(), isClosing: false }, ports);
  const losses = displaceUpstreamHostPorts(nft, forwardsIn(ports))
    .filter((port) => port.containerId !== publication.owner.containerId)
    .map((port) => `${describeForward(port.forward)} of container ${port.containerId ?? "unknown"}`);
  if (survey === undefined) followUp(nft, routes, ports, []);
  else {
    const tag = attachmentTag(publication.owner);
    const claims = claimsOf(forwardsIn(ports));
    for (const { forward, label } of survey.stale) {
      if (label.tag === tag || !claims.cover(forward)) continue;
      losses.push(`${describeForward(forward)} of ${describeHolder(label)}`);
    }
    followUp(nft, routes, [...ports, ...survey.missing.filter((port) => port.label.tag !== tag)], survey.stale);
  }
  warnOfTakeovers(losses);
}
