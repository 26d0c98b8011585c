// What has been asked of the twins, which is the same for both. It says nothing about what either has made of it.
import { createHash } from "node:crypto";
import type { Random } from "../../support/random.ts";
import type { Endpoint, Packet, Protocol } from "./agent.ts";

export const NODE_ADDRESSES = ["192.0.2.1", "192.0.2.3"];
export const OUTSIDE_ADDRESSES = ["192.0.2.2", "198.51.100.1"];
export const LOCALHOST = "127.0.0.1";
export const DOCKER_GATEWAY = "172.17.0.1";
/** Where Docker's container and a Service's endpoint listen. Both are behind docker0. */
export const CONTAINERS = { docker: "172.17.0.2", service: "172.17.0.3" };

/** The ports that pods, the host and other programs compete for. */
export const HOST_PORTS: readonly { protocol: Protocol; port: number }[] = [
  { protocol: "tcp", port: 8080 },
  { protocol: "tcp", port: 8081 },
  { protocol: "udp", port: 5353 },
  { protocol: "udp", port: 5354 },
];
/** Where pods and the outside machine listen. */
export const SERVER_PORT = 80;
/** Where the node listens on 127.0.0.1 alone. */
export const PRIVATE_PORT = 7000;

export function bothProtocols(address: string, port: number): Endpoint[] {
  return [
    { protocol: "tcp", address, port },
    { protocol: "udp", address, port },
  ];
}

/** The ranges are small, so that addresses soon get a new holder. */
export const NETWORKS = {
  cbr0: { bridge: "cni0", subnet: "10.244.1.0/28", gateway: "10.244.1.1" },
  second: { bridge: "cni1", subnet: "10.9.0.0/28", gateway: "10.9.0.1" },
};
export type Network = keyof typeof NETWORKS;

export interface Mapping {
  readonly protocol: Protocol;
  readonly hostPort: number;
  readonly containerPort: number;
  readonly hostIP?: string;
}

/** One interface of a pod. */
export interface Attachment {
  /** The name of the pod's namespace, and its container id. */
  readonly pod: string;
  readonly ifname: string;
  readonly network: Network;
  readonly masquerades: boolean;
  readonly mappings: readonly Mapping[];
  /** Its runtime has a /run of its own. */
  readonly hasOwnRun: boolean;
  address?: string;
  /** Its bridge was deleted. Upstream leaves such a pod cut off for good. */
  lostBridge?: boolean;
  /** A ruleset from before its ADD was loaded. Upstream leaves such a pod without rules for good. */
  lostRules?: boolean;
  /** Our plugins added it on our twin, so its runtime's /run has a record of its ports. */
  isRecorded?: boolean;
}

/** An attachment that is gone, and whose rules may be on the node: it has had no DEL, or a saved ruleset was loaded. */
export interface Ghost {
  readonly attachment: Attachment;
  /** The attachments that our plugins have added since. Nothing of the ghost's may stand in their way. */
  readonly successors: Attachment[];
}

/** The digits in the names of an attachment's chains. Both names have the first 21. */
export function chainDigits({ network, pod }: Attachment, count = 21) {
  return createHash("sha512").update(`${network}${pod}`).digest("hex").slice(0, count);
}

export const portsChainOf = (attachment: Attachment) => `CNI-DN-${chainDigits(attachment)}`;
export const masqueradeChainOf = (attachment: Attachment) => `CNI-${chainDigits(attachment, 24)}`;
export const isPodsChain = (chain: string) => /^CNI-(DN-)?[0-9a-f]{21}/.test(chain);

/** A rule of the administrator's or of another program's. */
export interface Rule {
  readonly table: string;
  readonly chain: string;
  readonly text: string;
  /** The packets that it is about, and what it does to them. */
  readonly matches?: (packet: Packet) => boolean;
  readonly effect?: "closes" | "exempts" | "diverts";
  /** The server that it diverts to. */
  readonly receiver?: string;
  /** The rules that stood ahead of it when it was added. */
  readonly ahead?: string;
}

/** Datagrams from one port of the outside machine to a host port. The node remembers where it sent the first. */
export interface LastingFlow {
  readonly address: string;
  sourcePort: number;
  /** Who got its last datagram, on both twins. */
  receiver?: string;
}

export class Model {
  /** Oldest first. */
  live: Attachment[] = [];
  /** Those whose pods are gone, and that the runtime has yet to delete. */
  vanished: Attachment[] = [];
  ghosts: Ghost[] = [];
  rules: Rule[] = [];
  saved: { readonly by: "iptables" | "nft"; readonly rules: Rule[]; readonly attachments: Attachment[] } | undefined;
  /** nft has loaded a copy of iptables' tables. iptables cannot read those any more. */
  isLoadedByNft = false;
  /** A service of the host listens on all of HOST_PORTS. */
  hostListens = false;
  /** The administrator has turned route_localnet off for cni0 at some time. */
  hasClosedLocalnet = false;
  /** The mangle table has been flushed or reloaded since the boot. */
  hasEmptiedMangle = false;
  /** The chains that were flushed singly at some time. */
  readonly flushedChains = new Set<string>();
  podsMade = 0;
  readonly flows: LastingFlow[] = NODE_ADDRESSES.map((address, n) => ({ address, sourcePort: 2000 * (n + 1) }));

  addGhosts(attachments: Attachment[]) {
    this.ghosts.push(...attachments.map((attachment) => ({ attachment, successors: [] })));
  }

  /** One of the live attachments' chains of a kind, or none if there is no attachment. */
  someChain(nameOf: (attachment: Attachment) => string, random: Random) {
    return this.live.length === 0 ? [] : [nameOf(random.pick(this.live))];
  }

  /** Each live pod's first interface. */
  pods() {
    return this.live.filter(({ ifname }) => ifname === "eth0");
  }
}
