// What each register holds at some point of an nftables rule, worked out once for all packets.
import { align } from "../../netlink/codec.ts";
import { NFT_REG32_00, NFT_REG_1 } from "../../netlink/nftables/abi.ts";
import type { Load, PacketField } from "./load.ts";
import { unknownLoad } from "./nft-loads.ts";
import { loadText } from "./nft-wording.ts";
import { OMISSION } from "./rule-ref.ts";
import type { RuleRun } from "./rule-run.ts";

export interface RegisterValue {
  /** A value has several loads if nft merged neighbouring fields, and none if it is a constant or from a map. */
  readonly loads: readonly Load[];
  readonly length: number;
  /** Returns undefined if the value is unknown. */
  readonly read: (run: RuleRun) => Buffer | undefined;
  /** Spells the value in nft's syntax for this field. */
  readonly spell: (field: PacketField) => string;
}

export function soleLoad(value: RegisterValue): Load {
  const only = value.loads.length === 1 ? value.loads.at(0) : undefined;
  return only ?? unknownLoad(value.spell("unknown"), value.length);
}

export function loadedValue(loads: readonly Load[]): RegisterValue {
  const length = loads.reduce((sum, load) => sum + load.length, 0);
  const only = loads.length === 1 ? loads.at(0) : undefined;
  const spell = (_field: PacketField): string => loads.map((load) => loadText(load)).join(" . ");
  return { loads, length, read: (run) => only?.read(run), spell };
}

/** nftables has 16 slots of four bytes, and numbers them both in fours and one by one. */
function slotOf(register: number): number {
  return register < NFT_REG32_00 ? (register - NFT_REG_1) * 4 : register - NFT_REG32_00;
}

function slotsFor(length: number): number {
  return Math.max(1, align(length) / 4);
}

export class Registers {
  readonly #slots = new Map<number, RegisterValue>();

  /** Forgets all values, since an expression that we do not know may have written any register. */
  forget(): void {
    this.#slots.clear();
  }

  write(register: number | undefined, value: RegisterValue): void {
    if (register === undefined) return;
    const first = slotOf(register);
    this.#slots.set(first, value);
    // A map's value may be an address and a port, which a later expression reads by their own registers.
    for (let slot = 1; slot < slotsFor(value.length); slot++) {
      const read = (run: RuleRun): Buffer | undefined => value.read(run)?.subarray(slot * 4);
      this.#slots.set(first + slot, { loads: [], length: value.length - slot * 4, read, spell: (_field) => OMISSION });
    }
  }

  #at(slot: number): RegisterValue {
    return this.#slots.get(slot) ?? loadedValue([unknownLoad(OMISSION, 4)]);
  }

  read(register: number | undefined): RegisterValue {
    return this.#at(register === undefined ? -1 : slotOf(register));
  }

  keyParts(register: number, length: number): Load[] {
    const parts: Load[] = [];
    const end = slotOf(register) + slotsFor(length);
    for (let slot = slotOf(register); slot < end;) {
      const load = soleLoad(this.#at(slot));
      parts.push(load);
      slot += slotsFor(load.length);
    }
    return parts;
  }
}
