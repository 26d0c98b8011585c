// Writes the file through which `doctor` learns the daemon's wanted state. node/spec/daemon-state.ts describes it.
import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { libc } from "#libc";
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Json } from "../../json/value.ts";
import {
  DAEMON_STATE_VERSION,
  type DaemonStateHead,
  daemonStatePath,
  LOCK_SH,
  type Notice,
} from "../../node/spec/daemon-state.ts";
import { announcementOf, type DeviceIdentity } from "../../overlay/announcement.ts";
import type { NetworkConfig } from "../../overlay/network.ts";
import type { Peer } from "../../overlay/peer.ts";
import { pathIn } from "../../overlay/wanted.ts";
import type { EventLoop } from "../../sys/event-loop.ts";
import { type File, openFile } from "../../sys/file.ts";
import { LOCK_NB } from "../../sys/libc-api.ts";
import { hostName } from "../../sys/namespace.ts";
import { environment } from "../../sys/outside-text.ts";
import { replaceFile } from "../../sys/replace-file.ts";
import { Job } from "../job.ts";
import { logDetail } from "../log.ts";
import type { Options } from "../options.ts";
import type { WantedNode, WantedPeers } from "../sync.ts";

const PREFIX = "flannel.alpha.coreos.com/";

/** What a sync has built. */
interface Built {
  readonly node: WantedNode;
  readonly peers: WantedPeers;
}

function nodeText(
  config: NetworkConfig,
  name: string,
  subnets: readonly Prefix[],
  addresses: readonly Address[],
  identity: DeviceIdentity,
): string {
  const { backendType, publicIp, publicIpv6, data, v6Data } = announcementOf(config, addresses, identity);
  const member = (key: string, value: string): string => `"${PREFIX}${key}":${JSON.stringify(value)}`;
  const annotations = [
    member("backend-type", backendType),
    member("public-ip", publicIp),
    member("public-ipv6", publicIpv6),
    member("backend-data", data),
    member("backend-v6-data", v6Data),
  ];
  const cidrs = subnets.map((subnet) => `"${subnet.text}"`);
  return `{"metadata":{"name":${JSON.stringify(name)},"annotations":{${annotations.join(",")}}},"spec":{"podCIDRs":[${cidrs.join(",")}]}}`;
}

function peerText(config: NetworkConfig, peer: Peer): string {
  const { name, paths } = peer;
  const identity = {
    mac: pathIn(peer, 4)?.mac ?? "",
    v6Mac: pathIn(peer, 6)?.mac ?? "",
    publicKey: paths.at(0)?.publicKey ?? "",
  };
  return nodeText(
    config,
    name,
    paths.map((path) => path.subnet),
    paths.map((path) => path.address),
    identity,
  );
}

export class StateFile extends Job {
  readonly #path: string;
  #built: Built | undefined;
  #notices: readonly Notice[] = [];
  /** Sums up all that the file has, apart from the peers. */
  #summary = "";
  #lock: File | undefined;

  constructor(loop: EventLoop, options: Options) {
    super(loop, { delayMs: 100, restMs: 200, share: 0.02, timeoutMs: options.timing.timeoutMs });
    this.#path = daemonStatePath(options.subnetFile);
  }

  setBuilt(node: WantedNode, peers: WantedPeers, havePeersChanged: boolean): void {
    this.#built = { node, peers };
    this.#review(havePeersChanged || !existsSync(this.#path));
  }

  setNotices(notices: readonly Notice[]): void {
    this.#notices = notices;
    this.#review(false);
  }

  #review(isOutdated: boolean): void {
    const built = this.#built;
    if (built === undefined) return;
    const summary = `${this.#headText(built)} ${this.#ownText(built)}`;
    if (isOutdated || summary !== this.#summary) this.request();
    this.#summary = summary;
  }

  #headText({ peers }: Built): string {
    const head: DaemonStateHead = {
      version: DAEMON_STATE_VERSION,
      ownName: ownName(),
      isWhole: peers.isWhole,
      notices: this.#notices,
    };
    return JSON.stringify(head);
  }

  #ownText({ node }: Built): string {
    return nodeText(node.config, ownName(), node.subnets, node.uplink.publicAddresses, node.announced);
  }

  protected prepare(_isRoutine: boolean): boolean {
    return this.#built !== undefined;
  }

  protected work(): string {
    const built = this.#built;
    if (built === undefined) return "null";
    const items = [this.#ownText(built)];
    for (const peer of built.peers.list) items.push(peerText(built.node.config, peer));
    replaceFile(
      this.#path,
      Buffer.from(`${this.#headText(built)}\n{"kind":"NodeList","items":[${items.join(",")}]}\n`),
      0o644,
    );
    return "null";
  }

  /** The lock is taken anew, since the directory may have been made again. A reader holds its own for an instant. */
  protected finish(_answer: Json, failure: string): void {
    if (failure !== "") return logDetail(`cannot tell doctor the wanted state: ${failure}`);
    try {
      const directory = openFile(dirname(this.#path), "read");
      if (libc.flock(directory.fd, LOCK_SH | LOCK_NB) !== 0) this.repeatAfter(1000);
      this.#lock?.close();
      this.#lock = directory;
    } catch {
      this.repeatAfter(1000);
    }
  }
}

function ownName(): string {
  return environment("NODE_NAME") || hostName();
}
