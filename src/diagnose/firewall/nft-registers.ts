// What each register holds at some point of an nftables rule, worked out once for all packets.
import { align } from "../../netlink/codec.ts";
import { NFT_REG32_00, NFT_REG_1 } from "../../netlink/nftables/abi.ts";
import type { Field, Load } from "./load.ts";
import { unknownLoad } from "./nft-loads.ts";
import { loadText } from "./nft-wording.ts";
import { OMISSION } from "./rule-ref.ts";
import type { Trial } from "./trial.ts";

export class Content {
  /** The fields that it was loaded from: several, if nft merged neighbours. A constant or a map's value has none. */
  readonly loads: readonly Load[];
  readonly length: number;
  /** Gives undefined if we cannot know. */
  readonly read: (trial: Trial) => Buffer | undefined;
  /** In nft's syntax, as a value for this field. */
  readonly spell: (field: Field) => string;

  constructor(
    loads: readonly Load[],
    length: number,
    read: (trial: Trial) => Buffer | undefined,
    spell: (field: Field) => string,
  ) {
    this.loads = loads;
    this.length = length;
    this.read = read;
    this.spell = spell;
  }

  /** As one load, which is unknown if it is anything else. */
  load(): Load {
    const only = this.loads.length === 1 ? this.loads.at(0) : undefined;
    return only ?? unknownLoad(this.spell("unknown"), this.length);
  }
}

export function loadedContent(loads: readonly Load[]): Content {
  const length = loads.reduce((sum, load) => sum + load.length, 0);
  const only = loads.length === 1 ? loads.at(0) : undefined;
  return new Content(
    loads,
    length,
    (trial) => only?.read(trial),
    (_field) => loads.map((load) => loadText(load)).join(" . "),
  );
}

/** nftables has 16 slots of four bytes, and numbers them both in fours and one by one. */
function slotOf(register: number): number {
  return register < NFT_REG32_00 ? (register - NFT_REG_1) * 4 : register - NFT_REG32_00;
}

function slotsFor(length: number): number {
  return Math.max(1, align(length) / 4);
}

export class Registers {
  readonly #slots = new Map<number, Content>();

  /** After an expression that we do not know, any of them may hold anything. */
  forget(): void {
    this.#slots.clear();
  }

  write(register: number | undefined, content: Content): void {
    if (register === undefined) return;
    const first = slotOf(register);
    this.#slots.set(first, content);
    // A map's value may be an address and a port, which a later expression reads by their own registers.
    for (let slot = 1; slot < slotsFor(content.length); slot++) {
      const rest = (trial: Trial): Buffer | undefined => content.read(trial)?.subarray(slot * 4);
      this.#slots.set(first + slot, new Content([], content.length - slot * 4, rest, (_field) => OMISSION));
    }
  }

  #at(slot: number): Content {
    return this.#slots.get(slot) ?? loadedContent([unknownLoad(OMISSION, 4)]);
  }

  read(register: number | undefined): Content {
    return this.#at(register === undefined ? -1 : slotOf(register));
  }

  /** The parts of a set's key of `length` bytes. */
  key(register: number, length: number): Load[] {
    const parts: Load[] = [];
    const end = slotOf(register) + slotsFor(length);
    for (let slot = slotOf(register); slot < end;) {
      const load = this.#at(slot).load();
      parts.push(load);
      slot += slotsFor(load.length);
    }
    return parts;
  }
}
