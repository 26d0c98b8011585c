// A file as the store, for hosts with neither Kubernetes nor etcd. Every node has a copy, which the daemon only reads.
// So a node counts as announced once its own line says what it would announce, and until then it logs what to change.
import { statSync } from "node:fs";
import { NodeFormat } from "../../../cluster/node-object.ts";
import { quoted } from "../../../cni/messages.ts";
import { type Address, parseAddress } from "../../../ip/address.ts";
import { type Announcement, identityIn } from "../../../overlay/announcement.ts";
import type { NetworkConfig } from "../../../overlay/network.ts";
import { isHostAddress, type NodeEntry, parseCandidate } from "../../../overlay/peer.ts";
import { type EventLoop, Timer } from "../../../sys/event-loop.ts";
import { openFile } from "../../../sys/file.ts";
import { readText } from "../../../sys/files.ts";
import { environment } from "../../../sys/outside-text.ts";
import { Obstacle } from "../../log.ts";
import type { Options } from "../../options.ts";
import { LiveStore } from "../live-store.ts";
import { checkOwnSubnets } from "../own-subnets.ts";
import { readNodesFile } from "./nodes-file.ts";

/** Polling also follows a symbolic link that is swapped, and a network filesystem, which inotify does not. */
const POLL_MS = 500;

function ownName(): string {
  const given = environment("NODE_NAME");
  return given === "" ? readText("/proc/sys/kernel/hostname", 256).trim() : given;
}

/** Returns a text that changes whenever the file does. */
function versionOf(path: string): string {
  try {
    const status = statSync(path);
    return `${status.ino} ${status.size} ${status.ctimeMs}`;
  } catch {
    return "absent";
  }
}

/** Lists the addresses that a node would announce, and that its line lacks. */
function missingAddresses(listed: Announcement, wanted: Announcement): string[] {
  const addresses = [wanted.publicIp, wanted.publicIpv6];
  return addresses.filter((text) => text !== "" && text !== listed.publicIp && text !== listed.publicIpv6);
}

/** Lists the words that a node's line needs in order to name the devices that the node has. */
function missingIdentity(listed: Announcement, wanted: Announcement): string[] {
  const held = identityIn(listed);
  const { mac, v6Mac, publicKey } = identityIn(wanted);
  const words: string[] = [];
  if (mac !== "" && mac !== held.mac) words.push(`mac=${mac}`);
  if (v6Mac !== "" && v6Mac !== held.v6Mac) words.push(`mac6=${v6Mac}`);
  if (publicKey !== "" && publicKey !== held.publicKey) words.push(`key=${publicKey}`);
  return words;
}

export class FileStore extends LiveStore {
  readonly #path: string;
  readonly #config: NetworkConfig;
  readonly #format: NodeFormat;
  readonly #pollMs: number;
  readonly #poll: Timer;
  readonly #fileObstacle: Obstacle;
  readonly #nodeObstacle: Obstacle;
  readonly #announcementObstacle: Obstacle;
  #readVersion = "";
  #seenVersion = "";
  #wanted: Announcement | undefined;
  #isAnnounced = false;

  constructor(loop: EventLoop, options: Options, config: NetworkConfig) {
    super();
    const path = options.nodesFile;
    this.config = config;
    this.#path = path;
    this.#config = config;
    this.#format = new NodeFormat(options.kubernetes.annotationPrefix);
    this.nodeName = ownName();
    this.#pollMs = Math.min(POLL_MS, options.timing.longestPauseMs);
    this.#poll = new Timer(loop, () => this.#look());
    this.#fileObstacle = new Obstacle(`all of ${path} can be read now`);
    this.#nodeObstacle = new Obstacle(`${path} lists this node now`);
    this.#announcementObstacle = new Obstacle(`${path} says now how to reach this node`);
  }

  describe(): string {
    return `the nodes in ${this.#path}`;
  }

  /** The file is on the same disk as the saved state, of which this store needs only the WireGuard key. */
  clusterIdentity(): string {
    return "file";
  }

  start(): void {
    this.#seenVersion = versionOf(this.#path);
    this.#look();
  }

  /** A change is read once the file has been the same at two looks, since an editor may write it in pieces. */
  #look(): void {
    const version = versionOf(this.#path);
    if (version !== this.#readVersion && version === this.#seenVersion) this.#read(version);
    this.#seenVersion = version;
    this.#poll.start(this.#pollMs);
  }

  #read(version: string): void {
    const ownEntries: NodeEntry[] = [];
    this.peers.beginListing();
    const problem = this.#readEntries((entry) => {
      if (entry.name.toLowerCase() === this.nodeName.toLowerCase()) ownEntries.push(entry);
      else this.peers.put(parseCandidate(this.#config, entry));
    });
    if (versionOf(this.#path) !== version) return;
    this.#readVersion = version;
    if (problem === "") this.#fileObstacle.clear();
    else this.#fileObstacle.report(`no peer is removed until ${this.#path} is mended: ${problem}`);

    const own = ownEntries[0];
    this.hasAnswered = true;
    if (own !== undefined) this.#takeOwnEntry(own);
    else if (problem === "") this.#loseOwnNode("it is not listed; add its line, or set NODE_NAME to its name there");
    // A file without this node, such as an empty one, is not taken to mean that the others have left.
    if (own !== undefined && problem === "") this.peers.endListing();
    else if (own !== undefined) this.peers.isLoaded = true;
    this.#compareAnnouncement(false);
    this.onChange();
  }

  #readEntries(onEntry: (entry: NodeEntry) => void): string {
    try {
      using file = openFile(this.#path, "read");
      return readNodesFile(file, this.#config, this.#format, onEntry);
    } catch (error) {
      if (error instanceof Error) return error.message;
      throw error;
    }
  }

  #takeOwnEntry({ subnets, announcement }: NodeEntry): void {
    try {
      const publicAddresses: Address[] = [];
      for (const text of [announcement.publicIp, announcement.publicIpv6]) {
        const address = parseAddress(text);
        if (address !== undefined && isHostAddress(address)) publicAddresses.push(address);
      }
      const ownSubnets = checkOwnSubnets(this.#config, subnets, "add one to its line");
      this.ownNode = { subnets: ownSubnets, announcement, publicAddresses };
      this.#nodeObstacle.clear();
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      this.#loseOwnNode(error.message);
    }
  }

  #loseOwnNode(problem: string): void {
    this.ownNode = undefined;
    this.#nodeObstacle.report(`waiting for the node ${quoted(this.nodeName)} in ${this.#path}: ${problem}`);
  }

  announce(announcement: Announcement): void {
    this.#wanted = announcement;
    this.#compareAnnouncement(true);
  }

  /** An address that has just been changed in the file is no fault: the daemon's next announcement follows it. */
  #compareAnnouncement(isAnnouncementNew: boolean): void {
    const own = this.ownNode;
    const wanted = this.#wanted;
    this.#isAnnounced = false;
    if (own === undefined || wanted === undefined) return;
    const addresses = missingAddresses(own.announcement, wanted);
    const words = addresses.concat(missingIdentity(own.announcement, wanted)).join(" ");
    this.#isAnnounced = words === "";
    if (words === "") this.#announcementObstacle.clear();
    else if (isAnnouncementNew || addresses.length === 0) {
      this.#announcementObstacle.report(`waiting for this node's line in every copy of ${this.#path} to have ${words}`);
    }
  }

  isAnnounced(): boolean {
    return this.#isAnnounced;
  }

  reportNetworkUp(): void {}
}
