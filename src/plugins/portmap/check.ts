// CHECK. It changes nothing.
import { type Attachment, attachmentTag } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import { CHECK_FAILED, CniError } from "../../cni/errors.ts";
import { previousResult } from "../../cni/result-parse.ts";
import type { Family } from "../../ip/address.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { describeHolder, type HostPort, isSamePort, lookUpPort } from "../../rules/host-ports/elements.ts";
import { describeForward } from "../../rules/host-ports/mapping.ts";
import { hasRecordFile, markingFor, portsOf, type Publication } from "../../rules/host-ports/records.ts";
import { findBrokenChain } from "../../rules/host-ports/shared-rules.ts";
import { upstreamHostPortsOf } from "../../rules/host-ports/upstream.ts";
import { TABLE_NAME } from "../../rules/own-table.ts";
import { parsePortmapConfig } from "./config.ts";
import { publicationOf } from "./pod.ts";
import { Sockets } from "./sockets.ts";
import { requireKeptPortmap, runKeptPortmap } from "./upstream.ts";

const REMEDY = "`flannelette repair` restores host ports, unless a newer pod has taken them";

function checkFailure(family: Family, problem: string): CniError {
  return new CniError(CHECK_FAILED, `could not check ipv${family} dnat: ${problem}`, REMEDY);
}

function checkOwnPorts(nft: Nftables, publication: Publication, ports: readonly HostPort[]): void {
  for (const port of ports) {
    const { forward, label } = port;
    const found = lookUpPort(nft, port);
    if (found !== undefined && isSamePort(found, port)) continue;
    let problem = "is missing";
    if (found !== undefined && found.label.tag !== label.tag) problem = `belongs to ${describeHolder(found.label)}`;
    else if (found !== undefined) problem = `was published otherwise, as ${describeForward(found.forward)}`;
    throw checkFailure(forward.target.family, `host port ${describeForward(forward)} ${problem}`);
  }
  for (const address of publication.addresses) {
    const family = address.address.family;
    if (!ports.some((port) => port.forward.target.family === family)) continue;
    const marking = markingFor(publication, address);
    const chain = findBrokenChain(nft, family, marking === undefined ? [] : [marking]);
    if (chain !== undefined) throw checkFailure(family, `chain ${chain} in nftables table ${TABLE_NAME} lacks a rule`);
  }
}

/** Returns false if upstream's portmap has no port for this container. */
function checkUpstreamPorts(nft: Nftables, owner: Attachment, ports: readonly HostPort[]): boolean {
  const found = new Set<string>(upstreamHostPortsOf(nft, owner, true).map((port) => describeForward(port.forward)));
  if (found.size === 0) return false;
  const lacking = ports.find((port) => !found.has(describeForward(port.forward)))?.forward;
  if (lacking === undefined) return true;
  const problem = `could not check ipv${lacking.target.family} dnat: host port ${describeForward(lacking)} is missing`;
  throw new CniError(CHECK_FAILED, problem, "upstream's portmap published this pod's ports: make the pod anew");
}

export function checkPortmap(call: Call): void {
  const config = parsePortmapConfig(call.conf);
  const result = previousResult(call.conf);
  if (result === undefined) {
    throw call.conf.root.get("prevResult").invalid("Required prevResult missing", "pass the result of ADD");
  }
  if (config.mappings.length === 0) return;
  const option = config.needsUpstream;
  if (option !== undefined) {
    runKeptPortmap(requireKeptPortmap(call, option.path, `remove ${option.path} from the config`), "CHECK", call);
    return;
  }
  using sockets = new Sockets();
  const publication = publicationOf(call, config, result, undefined);
  const ports = portsOf(publication, config.mappings);
  if (!hasRecordFile(attachmentTag(call.attachment)) && checkUpstreamPorts(sockets.nft, call.attachment, ports)) return;
  checkOwnPorts(sockets.nft, publication, ports);
}
