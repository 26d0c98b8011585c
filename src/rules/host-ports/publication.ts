// All that one ADD of portmap asks for.
import type { Attachment } from "../../cni/attachment.ts";
import type { Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { BackendRequest } from "../writer/host-tables.ts";
import { type Forward, forwardsTo, type PortMapping } from "./mapping.ts";

/** Which clients of a port are masqueraded: none, those that could not be answered otherwise, or all. */
export type Masquerade = "none" | "local" | "all";

/** The options of portmap's config that shape the rules. */
export interface PortOptions {
  readonly masquerade: Masquerade;
  /** The bit of the packet mark that asks for masquerade. */
  readonly markBit: number;
  /** Another program's chain that sets the mark instead, or "". */
  readonly markChain: string;
  readonly backend: BackendRequest;
  /** Words that a packet must match, in the language of the backend's program. */
  readonly conditionsV4: readonly string[];
  readonly conditionsV6: readonly string[];
}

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
