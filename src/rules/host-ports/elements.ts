// A host port in the kernel: an element in the map of addresses, one in the map of ports and, unless snat is off, one
// in the set of its marking. They have one key, and always change in one batch.
import { type Attachment, attachmentTag, escapeName, networkTag, unescapeName } from "../../cni/attachment.ts";
import { Address, FAMILIES, type Family, unspecifiedAddress } from "../../ip/address.ts";
import { portBytes } from "../../ip/protocol.ts";
import type { Request } from "../../netlink/codec.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import type { StoredElement } from "../../netlink/nftables/decode.ts";
import { COMMENT_MAX, type SetElement, type Table } from "../../netlink/nftables/table.ts";
import { ownTable } from "../own-table.ts";
import { claimOf, type Forward } from "./mapping.ts";
import { addressMapOf, markingSetOf, portMapOf, type Scope, SCOPES } from "./shared-rules.ts";

/** A netlink attribute holds 64 KiB. */
const PORTS_PER_BATCH = 200;

const NO_VETH = "/";

/** Whose a port is. It is the comment of the port's address element. */
export class PortLabel {
  readonly text: string;
  readonly tag: string;

  constructor(text: string) {
    this.text = text;
    this.tag = text.slice(0, text.indexOf(" "));
  }

  #word(position: number): string {
    return this.text.split(" ")[position] ?? "";
  }

  networkTag(): string {
    return this.#word(1);
  }

  /** The name of the pod's host veth, if it has one. */
  veth(): string | undefined {
    const word = this.#word(2);
    return word === NO_VETH || word === "" ? undefined : unescapeName(word);
  }

  /** Undefined if the names were too long for a comment. */
  owner(): Attachment | undefined {
    const owner: Attachment = {
      network: this.#word(3),
      ifName: unescapeName(this.#word(4)),
      containerId: this.#word(5),
    };
    return attachmentTag(owner) === this.tag ? owner : undefined;
  }
}

/** What our code needs comes first, because a long comment is cut. */
export function labelOf(owner: Attachment, veth: string | undefined): PortLabel {
  const tags = `${attachmentTag(owner)} ${networkTag(owner.network)} ${veth === undefined ? NO_VETH : escapeName(veth)}`;
  return new PortLabel(
    `${tags} ${owner.network} ${escapeName(owner.ifName)} ${owner.containerId}`.slice(0, COMMENT_MAX),
  );
}

export function describeHolder(label: PortLabel): string {
  const owner = label.owner();
  return owner === undefined
    ? `attachment ${label.tag}`
    : `container ${owner.containerId} (${owner.ifName} on ${owner.network})`;
}

export interface HostPort {
  readonly forward: Forward;
  readonly marking: string | undefined;
  readonly label: PortLabel;
}

/** Whether two ports with one claim have the same owner, and do the same to a packet. */
export function isSamePort(a: HostPort, b: HostPort): boolean {
  const leadAlike = a.forward.target.equals(b.forward.target) && a.forward.containerPort === b.forward.containerPort;
  return leadAlike && a.marking === b.marking && a.label.tag === b.label.tag;
}

function scopeOf(forward: Forward): Scope {
  return forward.hostIP === undefined ? "hostport" : "hostip";
}

/** The protocol and the port, each padded to four bytes. They end every key. */
const PORT_KEY_SIZE = 8;

function keyOf(forward: Forward): Buffer {
  const key = Buffer.alloc(PORT_KEY_SIZE);
  key.writeUInt8(forward.protocol, 0);
  key.writeUInt16BE(forward.hostPort, 4);
  const hostIP = forward.hostIP;
  return hostIP === undefined ? key : Buffer.concat([hostIP.bytes, key]);
}

function forwardOf(key: Buffer, target: Address, containerPort: number): Forward {
  const at = key.length - PORT_KEY_SIZE;
  const hostIP = at === 0 ? undefined : new Address(key.subarray(0, at));
  return { protocol: key.readUInt8(at), hostIP, hostPort: key.readUInt16BE(at + 4), target, containerPort };
}

/** What the sets hold under one key. */
export class Slot {
  readonly family: Family;
  readonly key: Buffer;
  readonly sets: string[] = [];
  target: Address | undefined = undefined;
  containerPort = 0;
  comment = "";
  readonly markings: string[] = [];

  constructor(family: Family, key: Buffer) {
    this.family = family;
    this.key = key;
  }

  claim(): string {
    return claimOf(forwardOf(this.key, unspecifiedAddress(this.family), 0));
  }

  /** Undefined if the elements do not make up one port, because someone has deleted or added one by hand. */
  port(): HostPort | undefined {
    const target = this.target;
    if (target === undefined || this.containerPort === 0 || this.markings.length > 1) return undefined;
    const forward = forwardOf(this.key, target, this.containerPort);
    return { forward, marking: this.markings.at(0), label: new PortLabel(this.comment) };
  }
}

/** `elementsOf` reads a set, or a part of it. */
function slotsIn(family: Family, sets: readonly string[], elementsOf: (set: string) => StoredElement[]): Slot[] {
  const slots = new Map<string, Slot>();
  for (const scope of SCOPES) {
    const markingStart = markingSetOf(scope, "");
    for (const set of sets.filter((name) => name.startsWith(`${scope}-`))) {
      for (const { key, value, comment } of elementsOf(set)) {
        const id = key.toString("hex");
        const slot = slots.get(id) ?? new Slot(family, key);
        slots.set(id, slot);
        // A listing can repeat an element while the kernel resizes the set.
        if (slot.sets.includes(set)) continue;
        slot.sets.push(set);
        if (set === addressMapOf(scope)) {
          slot.target = new Address(value);
          slot.comment = comment;
        } else if (set === portMapOf(scope)) slot.containerPort = value.readUInt16BE(0);
        else slot.markings.push(set.slice(markingStart.length));
      }
    }
  }
  return [...slots.values()];
}

/** Costs time for each port on the node. */
export function listSlots(nft: Nftables): Slot[] {
  return FAMILIES.flatMap((family) => {
    const table = ownTable(family);
    return slotsIn(family, nft.setNames(table), (set) => nft.elements(table, set));
  });
}

export function listHostPorts(nft: Nftables): HostPort[] {
  const ports: HostPort[] = [];
  for (const slot of listSlots(nft)) {
    const port = slot.port();
    if (port !== undefined) ports.push(port);
  }
  return ports;
}

function setsOf(port: HostPort): string[] {
  const scope = scopeOf(port.forward);
  const marking = port.marking;
  const maps = [addressMapOf(scope), portMapOf(scope)];
  return marking === undefined ? maps : [...maps, markingSetOf(scope, marking)];
}

/** What the kernel has in the sets where this port belongs. */
export function lookUpPort(nft: Nftables, port: HostPort): HostPort | undefined {
  const family = port.forward.target.family;
  const slots = slotsIn(family, setsOf(port), (set) => {
    const element = nft.element(ownTable(family), set, keyOf(port.forward));
    return element === undefined ? [] : [element];
  });
  return slots.pop()?.port();
}

/** The tag of whoever holds the port that this forward claims. */
export function holderOf(nft: Nftables, forward: Forward): string | undefined {
  const element = nft.element(ownTable(forward.target.family), addressMapOf(scopeOf(forward)), keyOf(forward));
  return element === undefined ? undefined : new PortLabel(element.comment).tag;
}

/** Whether any port's label passes the test. It reads only the maps of addresses. */
export function hasPortLabelled(nft: Nftables, isSought: (label: PortLabel) => boolean): boolean {
  return FAMILIES.some((family) =>
    SCOPES.some((scope) =>
      nft.elements(ownTable(family), addressMapOf(scope)).some(({ comment }) => isSought(new PortLabel(comment))),
    ),
  );
}

interface SetChange {
  readonly table: Table;
  readonly set: string;
  readonly removed: SetElement[];
  readonly added: SetElement[];
}

/** Collects changes to ports, and commits them a batch at a time. The caller ends with `commit`. */
export class PortChanges {
  readonly #nft: Nftables;
  readonly #sets = new Map<string, SetChange>();
  #count = 0;

  constructor(nft: Nftables) {
    this.#nft = nft;
  }

  #changeOf(family: Family, set: string): SetChange {
    const id = `${family} ${set}`;
    const known = this.#sets.get(id);
    if (known !== undefined) return known;
    const change: SetChange = { table: ownTable(family), set, removed: [], added: [] };
    this.#sets.set(id, change);
    return change;
  }

  #remove(family: Family, key: Buffer, sets: readonly string[]): void {
    const element: SetElement = { key, comment: "" };
    for (const set of sets) this.#changeOf(family, set).removed.push(element);
  }

  #endPort(): void {
    this.#count++;
    if (this.#count === PORTS_PER_BATCH) this.commit();
  }

  /** The kernel answers EEXIST or EBUSY if the port is taken. */
  add({ forward, marking, label }: HostPort): void {
    const family = forward.target.family;
    const scope = scopeOf(forward);
    const key = keyOf(forward);
    const put = (set: string, element: SetElement): void => void this.#changeOf(family, set).added.push(element);
    put(addressMapOf(scope), { key, value: forward.target.bytes, comment: label.text });
    put(portMapOf(scope), { key, value: portBytes(forward.containerPort), comment: "" });
    if (marking !== undefined) put(markingSetOf(scope, marking), { key, comment: "" });
    this.#endPort();
  }

  /** The kernel answers ENOENT if an element is missing. */
  remove(port: HostPort): void {
    this.#remove(port.forward.target.family, keyOf(port.forward), setsOf(port));
    this.#endPort();
  }

  /** No packet meets the slot between its old content and `port`. */
  replace(slot: Slot, port: HostPort | undefined): void {
    this.#remove(slot.family, slot.key, slot.sets);
    if (port === undefined) this.#endPort();
    else this.add(port);
  }

  commit(): void {
    const requests: Request[] = [];
    for (const { table, set, removed, added } of this.#sets.values()) {
      if (removed.length > 0) requests.push(table.deleteElements(set, removed));
      if (added.length > 0) requests.push(table.createElements(set, added));
    }
    this.#sets.clear();
    this.#count = 0;
    this.#nft.commit("change host ports", requests);
  }
}
