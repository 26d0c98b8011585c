// A publication is all that one ADD of portmap asks for: an attachment's host ports, and how to forward them.
import type { Attachment } from "../../cni/attachment.ts";
import type { PortOptions } from "../../config/firewall-options.ts";
import type { PortMapping } from "../../config/port-mapping.ts";
import type { Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { type Forward, forwardsTo } from "./mapping.ts";

export interface Publication {
  readonly owner: Attachment;
  /** The pod's addresses, at most one of each family. */
  readonly addresses: readonly Prefix[];
  /** The index of the host's end of the pod's veth, or 0 if it has none. The pod is dead once that link is gone. */
  readonly vethIndex: number;
  readonly options: PortOptions;
  readonly mappings: readonly PortMapping[];
}

export function conditionsFor(options: PortOptions, family: Family): readonly string[] {
  return family === 4 ? options.conditionsV4 : options.conditionsV6;
}

export function forwardsOf(publication: Publication): Forward[] {
  return publication.addresses.flatMap(({ address }) => forwardsTo(publication.mappings, address));
}
