// A sparse bitmap over "points": byte strings of a fixed width, such as addresses.
//
// The bitmap is a tree with 256 branches at each level. The node for a prefix has one bit for each possible next byte:
// at the last level the bit says that the string is taken, and above it that everything below is taken. A node with no
// bits is not stored. So memory follows the bits that are set, whatever the size of the space, and a search reads two
// nodes for each byte of width at most, however many bits it has to skip.

const NODE_BITS = 256;
const NODE_BYTES = NODE_BITS / 8;

/** A table stores the nodes. It shares no buffer with its caller. */
export abstract class KeyValueTable {
  abstract get(key: Buffer): Buffer | undefined;
  abstract set(key: Buffer, value: Buffer): void;
  abstract delete(key: Buffer): void;
}

/** Returns the first clear bit at or after `from`, or -1. */
function firstClearBit(node: Buffer, from: number): number {
  for (let bit = from; bit < NODE_BITS; bit = (bit | 31) + 1) {
    const clear = ~node.readInt32LE((bit >> 5) * 4) & (-1 << (bit & 31));
    if (clear !== 0) return (bit & ~31) + 31 - Math.clz32(clear & -clear);
  }
  return -1;
}

function isEmpty(node: Buffer): boolean {
  for (const byte of node) if (byte !== 0) return false;
  return true;
}

/** Returns a node's key: the width, which keeps IPv4 and IPv6 apart, and then the prefix. */
function nodeKey(point: Buffer, depth: number): Buffer {
  const key = Buffer.alloc(1 + depth);
  key.writeUInt8(point.length, 0);
  point.copy(key, 1, 0, depth);
  return key;
}

function writeBit(node: Buffer, bit: number, isSet: boolean): void {
  const byte = node.readUInt8(bit >> 3);
  node.writeUInt8(isSet ? byte | (1 << (bit & 7)) : byte & ~(1 << (bit & 7)), bit >> 3);
}

interface Leaf {
  /** Any point under the leaf serves as its key. */
  readonly point: Buffer;
  readonly node: Buffer;
}

/** A batch collects points in memory, so that `Bitmap.load` writes each node only once. */
export class PointBatch {
  readonly leaves = new Map<string, Leaf>();

  add(point: Buffer): void {
    const depth = point.length - 1;
    const prefix = point.toString("hex", 0, depth);
    const known = this.leaves.get(prefix);
    const node = known === undefined ? Buffer.alloc(NODE_BYTES) : known.node;
    if (known === undefined) this.leaves.set(prefix, { point, node });
    writeBit(node, point.readUInt8(depth), true);
  }
}

export class Bitmap {
  readonly #table: KeyValueTable;

  constructor(table: KeyValueTable) {
    this.#table = table;
  }

  #node(point: Buffer, depth: number): Buffer {
    return this.#table.get(nodeKey(point, depth)) ?? Buffer.alloc(NODE_BYTES);
  }

  has(point: Buffer): boolean {
    const bit = point.readUInt8(point.length - 1);
    return (this.#node(point, point.length - 1).readUInt8(bit >> 3) & (1 << (bit & 7))) !== 0;
  }

  set(point: Buffer): void {
    this.#write(point, point.length - 1, true);
  }

  clear(point: Buffer): void {
    this.#write(point, point.length - 1, false);
  }

  /** Sets the batch's points. The bitmap must be empty. */
  load(batch: PointBatch): void {
    for (const { point, node } of batch.leaves.values()) {
      const depth = point.length - 1;
      this.#table.set(nodeKey(point, depth), node);
      if (firstClearBit(node, 0) < 0) this.#write(point, depth - 1, true);
    }
  }

  /** Writes a bit, and then the parent's for as long as a node becomes full or stops being full. */
  #write(point: Buffer, firstDepth: number, taken: boolean): void {
    for (let depth = firstDepth; depth >= 0; depth--) {
      const node = this.#node(point, depth);
      const wasFull = firstClearBit(node, 0) < 0;
      writeBit(node, point.readUInt8(depth), taken);
      if (isEmpty(node)) this.#table.delete(nodeKey(point, depth));
      else this.#table.set(nodeKey(point, depth), node);
      if (wasFull === firstClearBit(node, 0) < 0) return;
    }
  }

  /** Returns the lowest point from `first` to `last`, both included, that is not taken. */
  firstClear(first: Buffer, last: Buffer): Buffer | undefined {
    const point = Buffer.from(first);
    const leafDepth = point.length - 1;

    // Climb to the first node with room at or after our place in it.
    let depth = leafDepth;
    let bit = firstClearBit(this.#node(point, depth), point.readUInt8(depth));
    while (bit < 0) {
      if (depth === 0) return undefined;
      depth--;
      bit = firstClearBit(this.#node(point, depth), point.readUInt8(depth) + 1);
    }
    point.writeUInt8(bit, depth);

    // Descend along the lowest branch with room.
    while (depth < leafDepth) {
      depth++;
      point.writeUInt8(firstClearBit(this.#node(point, depth), 0), depth);
    }
    return Buffer.compare(point, last) <= 0 ? point : undefined;
  }
}
