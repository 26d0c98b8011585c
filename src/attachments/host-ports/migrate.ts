// Moves host ports from the nftables maps of release 0.2.0 to today's rules. The new rules are made before the maps go,
// so a port is served at every instant, and open connections keep their translation.
import type { Attachment } from "../../cni/attachment.ts";
import type { PortOptions } from "../../config/firewall-options.ts";
import { foldRuns } from "../../config/port-mapping.ts";
import { linkByName, listLinks } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { UNKNOWN_RULES, writeLedger } from "../../rules/host-ports/ledger.ts";
import { guardLink, isOpenToLocalhost } from "../../rules/host-ports/localnet.ts";
import { hasOldMaps, listOldPorts, type OldPorts, removeOldMaps } from "../../rules/host-ports/old-maps.ts";
import type { Publication } from "../../rules/host-ports/publication.ts";
import { activeRecordOf, readRecordFile } from "../../rules/host-ports/records.ts";
import { parseAlias } from "../veths/alias.ts";
import { isPodGone, type PortHost } from "./port-host.ts";
import { republish, restorePorts, unpublish } from "./publish.ts";

/** WSL 2 opens this link to 127.0.0.1 on purpose, for traffic from Windows. */
const WSL_LOOPBACK = "loopback0";

/** Rebuilds a publication from the maps, for a pod whose record is lost or is in another runtime's /run. */
function publicationFrom(routes: Netlink, old: OldPorts): Publication | undefined {
  const veth = old.veth === "" ? undefined : linkByName(routes, old.veth);
  if (old.veth !== "" && veth === undefined) return undefined;
  // A pod with an unknown owner keeps its ports under its tag, until it is proven dead.
  const owner: Attachment = old.owner ??
    parseAlias(veth?.alias ?? "")?.owner ?? { network: "unknown", containerId: old.tag, ifName: "" };
  const { addresses, masquerade, markBit } = old;
  const options: PortOptions = {
    masquerade,
    markBit,
    markChain: "",
    backend: "automatic",
    conditionsV4: [],
    conditionsV6: [],
  };
  return { owner, addresses, vethIndex: veth?.index ?? 0, options, mappings: foldRuns(old.mappings) };
}

/** Lists the pods that have ports in the old maps, and are not proven dead. */
export function oldPublications(host: PortHost): Publication[] {
  const publications: Publication[] = [];
  for (const old of listOldPorts(host.tables.nft)) {
    const record = readRecordFile(old.tag)?.record;
    const publication = record?.publication ?? publicationFrom(host.routes, old);
    if (publication !== undefined && record?.isClosing !== true && !isPodGone(host.routes, publication))
      publications.push(publication);
  }
  return publications;
}

/** Guards every link that is open to 127.0.0.1. The old rules guarded all links, and 0.2.0 could open the uplink. */
function guardOpenLinks(host: PortHost): void {
  const mangle = host.tables.open(host.tables.backendFor("automatic"), 4, "mangle");
  for (const link of listLinks(host.routes).links) {
    if (link.name !== "lo" && link.name !== WSL_LOOPBACK && isOpenToLocalhost(link))
      guardLink(host.routes, mangle, link, true);
  }
}

/** Moves a running pod's ports. The pod may be deleted meanwhile, by a call that does not see the new rules yet. */
function movePorts(host: PortHost, publication: Publication): void {
  const isRecorded = activeRecordOf(publication.owner) !== undefined;
  // A DEL migrates before it removes its record. So while the maps exist, no DEL has removed this pod's record.
  if (!hasOldMaps(host.tables.nft)) return;
  if (isRecorded) {
    restorePorts(host, publication);
    return;
  }
  republish(host, publication);
  if (isPodGone(host.routes, publication)) unpublish(host, publication);
}

export function migrateOldPorts(host: PortHost): void {
  if (!hasOldMaps(host.tables.nft)) return;
  writeLedger(UNKNOWN_RULES);
  for (const publication of oldPublications(host)) movePorts(host, publication);
  guardOpenLinks(host);
  removeOldMaps(host.tables.nft);
}
