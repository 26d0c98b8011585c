import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import type { HostFacts } from "./packet.ts";

/** Answers what the firewall's rules may ask about the host. */
export function factsOf(host: Snapshot): HostFacts {
  return {
    isLocal: (address) => host.hasAddress(address) || address.isLoopback(),
    linkIndex: (name) => host.linkNamed(name)?.index,
    routeLink: (address) => host.linkAt(host.routeTo(address).linkIndex)?.name,
  };
}
