// Classic BPF programs that let only probes into the daemon's sockets, so that a flood of other pings costs it nothing.
import { libc } from "#libc";
import type { Family } from "../../ip/address.ts";
import { checked } from "../../sys/errno.ts";
import { writePointer } from "../c-struct.ts";
import {
  FIRST_PORT,
  ICMP_HEADER_SIZE,
  icmpProtocol,
  ipHeaderSize,
  LAST_PORT,
  MAGIC,
  unreachableType,
} from "./packets.ts";

// asm/socket.h and linux/filter.h. X is the index register, and a jump names how many instructions it skips.
const SOL_SOCKET = 1;
const SO_ATTACH_FILTER = 26;
const SET_X = 0x01;
const SET_X_TO_IPV4_HEADER_SIZE = 0xb1;
const LOAD_BYTE = 0x30;
const LOAD_WORD_AFTER_X = 0x40;
const LOAD_HALF_AFTER_X = 0x48;
const LOAD_BYTE_AFTER_X = 0x50;
const JUMP_IF_EQUAL = 0x15;
const JUMP_IF_ABOVE = 0x25;
const JUMP_IF_AT_LEAST = 0x35;
const KEEP_BYTES = 0x06;

function instruction(code: number, operand: number, skipIfTrue: number, skipIfFalse: number): Buffer {
  const bytes = Buffer.from([code, 0, skipIfTrue, skipIfFalse, 0, 0, 0, 0]);
  bytes.writeUInt32LE(operand, 4);
  return bytes;
}

function step(code: number, operand: number): Buffer {
  return instruction(code, operand, 0, 0);
}

/** Every program ends by keeping the packet, or else by dropping it. */
function attach(fd: number, tests: Buffer): void {
  const program = Buffer.concat([tests, step(KEEP_BYTES, 0xffff), step(KEEP_BYTES, 0)]);
  const description = Buffer.alloc(16); // struct sock_fprog
  writePointer(description, 8, program);
  description.writeUInt16LE(program.length / 8, 0);
  checked(libc.setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, description), "filter a socket");
}

/** For a raw ICMP socket, which sees the IP header only in IPv4. */
export function keepProbesAndRefusals(fd: number, family: Family): void {
  const tests = Buffer.concat([
    step(family === 4 ? SET_X_TO_IPV4_HEADER_SIZE : SET_X, 0),
    step(LOAD_WORD_AFTER_X, ICMP_HEADER_SIZE),
    instruction(JUMP_IF_EQUAL, MAGIC, 5, 0),
    step(LOAD_BYTE_AFTER_X, 0),
    instruction(JUMP_IF_EQUAL, unreachableType(family), 0, 4),
    step(LOAD_HALF_AFTER_X, ICMP_HEADER_SIZE + ipHeaderSize(family) + 2),
    instruction(JUMP_IF_AT_LEAST, FIRST_PORT, 0, 2),
    instruction(JUMP_IF_ABOVE, LAST_PORT, 1, 0),
  ]);
  attach(fd, tests);
}

/** For a packet socket, which sees every protocol from the IP header on. */
export function keepProbesOnWire(fd: number, family: Family): void {
  const tests = Buffer.concat([
    step(LOAD_BYTE, family === 4 ? 9 : 6),
    instruction(JUMP_IF_EQUAL, icmpProtocol(family), 0, 4),
    family === 4 ? step(SET_X_TO_IPV4_HEADER_SIZE, 0) : step(SET_X, ipHeaderSize(6)),
    step(LOAD_WORD_AFTER_X, ICMP_HEADER_SIZE),
    instruction(JUMP_IF_EQUAL, MAGIC, 0, 1),
  ]);
  attach(fd, tests);
}
