// etcd as the store. It holds the network config, and a key for each node, which that node has taken for itself.
import { join } from "node:path";
import { excerpt } from "../../../cni/messages.ts";
import { parseSelected } from "../../../json/parse.ts";
import { compactJson } from "../../../json/write.ts";
import { announcedType, type Announcement, NO_ANNOUNCEMENT } from "../../../overlay/announcement.ts";
import type { NetworkConfig } from "../../../overlay/network.ts";
import { parseCandidate, refusedCandidate } from "../../../overlay/peer.ts";
import { type EventLoop, Timer } from "../../../sys/event-loop.ts";
import { Obstacle } from "../../log.ts";
import { parseConfigJson, parseNetworkConfig, warnOfIgnoredKeys } from "../../net-conf.ts";
import type { Options } from "../../options.ts";
import { Retry } from "../../retry.ts";
import { LiveStore } from "../live-store.ts";
import type { OwnNode } from "../store.ts";
import { EtcdGateway, type KeyValue } from "./gateway.ts";
import { KeyFollower } from "./key-follower.ts";
import { decodeLeaseValue, leaseName, subnetsInName } from "./lease-format.ts";
import { OwnLease } from "./own-lease.ts";
import { parseSubnetPools, type SubnetPool } from "./subnet-pool.ts";

const CONFIG_POLL_MS = 1000;

export class EtcdStore extends LiveStore {
  readonly #loop: EventLoop;
  readonly #options: Options;
  readonly #gateway: EtcdGateway;
  readonly #configKey: string;
  /** The start of the nodes' keys, with its final slash. */
  readonly #directory: string;
  readonly #retry: Retry;
  readonly #configPoll: Timer;
  readonly #obstacle = new Obstacle("etcd has a usable network config now");
  #lease: OwnLease | undefined;
  /** What this node had before it was restarted. */
  #earlier: OwnNode = { subnets: [], announcement: NO_ANNOUNCEMENT, publicAddresses: [] };
  #wanted: Announcement = NO_ANNOUNCEMENT;

  constructor(loop: EventLoop, options: Options) {
    super();
    this.#loop = loop;
    this.#options = options;
    this.#gateway = new EtcdGateway(loop, options.etcd, options.timing.timeoutMs);
    this.#configKey = join(options.etcd.prefix, "config");
    this.#directory = `${join(options.etcd.prefix, "subnets")}/`;
    this.#retry = new Retry(loop, options.timing.longestPauseMs, () => this.start());
    this.#configPoll = new Timer(loop, () => this.start());
  }

  describe(): string {
    return `etcd at ${this.#gateway.describe()}`;
  }

  clusterIdentity(): string {
    return `${this.#directory} ${this.#gateway.serverIdentity()}`;
  }

  override remember(earlier: OwnNode): void {
    this.#earlier = earlier;
  }

  override askIfAway(onAnswer: (isAway: boolean) => void): void {
    this.#gateway.get(this.#configKey, (_found, failure) => onAnswer(failure !== ""));
  }

  /** Reads the config, again and again until there is one that can be used. */
  start(): void {
    this.#gateway.get(this.#configKey, (found, failure) => {
      if (failure !== "") {
        this.#obstacle.report(failure);
        return this.#retry.schedule(0);
      }
      const kv = found[0];
      const example = `etcdctl put ${this.#configKey} '{"Network":"10.244.0.0/16","Backend":{"Type":"vxlan"}}'`;
      const problem = kv === undefined ? `it is missing; write it as in: ${example}` : this.#takeConfig(kv.value);
      if (problem === "") return this.#obstacle.clear();
      this.#obstacle.report(`waiting for the network config in etcd's ${this.#configKey}: ${problem}`);
      this.#configPoll.start(Math.min(CONFIG_POLL_MS, this.#options.timing.longestPauseMs));
    });
  }

  /** Returns why the config cannot be used, or nothing. */
  #takeConfig(bytes: Buffer): string {
    try {
      const json = parseConfigJson(bytes);
      const config = parseNetworkConfig(json);
      const pools = parseSubnetPools(json, config);
      warnOfIgnoredKeys(json, config);
      this.configText = compactJson(parseSelected(bytes, (key) => key.toLowerCase() !== "psk"));
      this.#follow(config, pools);
      return "";
    } catch (error) {
      if (error instanceof Error) return error.message;
      throw error;
    }
  }

  #follow(config: NetworkConfig, pools: readonly SubnetPool[]): void {
    const directory = this.#directory;
    const lease = new OwnLease(this.#loop, this.#options, this.#gateway, directory, pools, () => this.#takeLease());
    const onKeyChanged = (kv: KeyValue): void => {
      lease.onKeyChanged(this.#nameOf(kv), kv.modRevision);
      if (this.peers.hasChanged && this.peers.isWhole) this.onChange();
    };
    const follower = new KeyFollower(this.#loop, this.#options.timing, this.#gateway, directory, {
      onListStart: () => this.peers.beginListing(),
      onListEnd: () => {
        // A list does not show that this node's key has been deleted meanwhile.
        lease.check();
        this.peers.endListing();
        this.onChange();
      },
      onPut: (kv) => {
        this.#takeKey(config, kv);
        onKeyChanged(kv);
      },
      onDeleted: (kv) => {
        this.peers.remove(this.#nameOf(kv));
        onKeyChanged(kv);
      },
      onContact: (isInTouch) => {
        this.peers.isWhole = isInTouch;
        this.onChange();
      },
    });
    this.config = config;
    this.ownNode = { subnets: [], announcement: this.#earlier.announcement, publicAddresses: [] };
    this.#lease = lease;
    lease.remember(this.#earlier);
    this.peers.setOwnName(leaseName(this.#earlier.subnets));
    // A node that runs on saved state has been announced already.
    if (this.#wanted.backendType === announcedType(config.backend.type)) lease.announce(this.#wanted);
    follower.follow();
    this.onChange();
  }

  /** A name is cut short, since a key may be of any length. No sound name comes near that length. */
  #nameOf(kv: KeyValue): string {
    return excerpt(kv.key.slice(this.#directory.length));
  }

  #takeKey(config: NetworkConfig, kv: KeyValue): void {
    const name = this.#nameOf(kv);
    const createdAt = kv.createRevision;
    const announcement = decodeLeaseValue(kv.value);
    if (name === "") return;
    if (announcement === undefined) return this.peers.put(refusedCandidate(name, createdAt, "its value is not JSON"));
    const subnets = subnetsInName(name);
    this.peers.put(parseCandidate(config, { name, createdAt, subnets, announcement, reportedAddresses: [] }));
  }

  #takeLease(): void {
    const lease = this.#lease;
    if (lease === undefined) return;
    this.ownNode = { subnets: lease.subnets, announcement: lease.announcement, publicAddresses: [] };
    this.hasAnswered = true;
    this.peers.setOwnName(leaseName(lease.subnets));
    this.onChange();
  }

  announce(announcement: Announcement): void {
    this.#wanted = announcement;
    this.#lease?.announce(announcement);
  }

  isAnnounced(): boolean {
    return this.#lease?.isAnnounced() ?? false;
  }

  reportNetworkUp(): void {}
}
