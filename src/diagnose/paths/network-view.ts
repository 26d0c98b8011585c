// One network as the checks and the tracer see it: its wanted state, the kernel's state, and the drifts between the two.
import type { Address, Family } from "../../ip/address.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { Drifts } from "../../node/findings/drift.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import type { Network } from "../../node/spec/network.ts";
import type { NetworkSpec } from "../../node/spec/node-spec.ts";
import { iptablesName } from "../../rules/writer/programs.ts";

/** Loading a tunnel module makes one of these devices in every namespace. */
const FALLBACK_DEVICES = "tunl0 sit0 ip6tnl0 gre0 gretap0 erspan0 ip_vti0 ip6_vti0 ip6gre0";

export function bridgeNetfilterSysctl(family: Family): string {
  return `bridge/bridge-nf-call-${iptablesName(family)}`;
}

export class NetworkView {
  readonly spec: NetworkSpec;
  readonly network: Network;
  readonly host: Snapshot;
  readonly drifts: Drifts;
  readonly #nodeAddresses = new Map<number, Address>();

  constructor(spec: NetworkSpec, host: Snapshot, drifts: Drifts) {
    this.spec = spec;
    this.network = spec.network;
    this.host = host;
    this.drifts = drifts;
  }

  /** Whether br_netfilter shows bridged packets to the IP hooks. */
  bridgeCallsIptables(family: Family): boolean {
    return this.host.sysctl(bridgeNetfilterSysctl(family)) === "1";
  }

  /** Returns the address that other machines know the node by. */
  nodeAddress(family: Family): Address | undefined {
    const address = this.#nodeAddresses.get(family) ?? this.#findNodeAddress(family);
    if (address !== undefined) this.#nodeAddresses.set(family, address);
    return address;
  }

  #findNodeAddress(family: Family): Address | undefined {
    const announced = this.spec.tunnelFor(family)?.settings.local;
    if (announced !== undefined && this.host.hasAddress(announced)) return announced;
    const defaults = this.host.mainRoutes().filter((route) => route.dst.length === 0);
    const uplinks = this.uplinks();
    const preferred = uplinks.filter((link) => defaults.some((route) => route.linkIndex === link.index));
    const addresses = [...preferred, ...uplinks].flatMap((link) => this.host.addressesOn(link));
    return addresses.find((prefix) => prefix.address.family === family)?.address;
  }

  /** Returns the links that may lead to other machines. */
  uplinks(): Link[] {
    const { host } = this;
    const bridge = this.spec.network.bridge();
    const excluded = [bridge, "lo", ...FALLBACK_DEVICES.split(" ")];
    return host.inventory.links.filter((link) => {
      const { name, kind } = link;
      if (link.master !== 0 || kind === "ifb" || excluded.includes(name)) return false;
      if (["veth", "flannel", "kube-", "nodelocaldns", `${bridge}.`].some((start) => name.startsWith(start)))
        return false;
      // Docker's and podman's bridges lead only to their containers.
      if (kind === "bridge") return host.inventory.portsOf(name).some((port) => !port.link.name.startsWith("veth"));
      return kind !== "veth" || link.peerNamespace !== undefined || host.addressesOn(link).length > 0;
    });
  }
}
