// Looks up host names. libc's resolver blocks for as long as it likes, so it runs in a child with a deadline.
import { Address, parseAddress } from "../ip/address.ts";
import { cString, dereference, POINTER_SIZE } from "../sys/c-memory.ts";
import { type ChildJob, startChildJob } from "../sys/child-job.ts";
import type { EventLoop } from "../sys/event-loop.ts";
import { decodeText } from "../sys/outside-text.ts";
import { AF_INET, AF_INET6, SOCK_STREAM } from "./tcp.ts";

declare function cGetaddrinfo(name: Uint8Array, hints: Uint8Array, result: Uint8Array): number;

// netdb.h: struct addrinfo, which is the same in glibc and in musl
const ADDRINFO_SIZE = 48;
const AI_FAMILY_OFFSET = 4;
const AI_SOCKTYPE_OFFSET = 8;
const AI_ADDR_OFFSET = 24;
const AI_NEXT_OFFSET = 40;

const MAX_ADDRESSES = 8;

function addressIn(entry: Buffer): Address | undefined {
  const family = entry.readInt32LE(AI_FAMILY_OFFSET);
  if (family !== AF_INET && family !== AF_INET6) return undefined;
  // The address follows the family and the port, and in IPv6 the flow label too.
  const socketAddress = dereference(entry.subarray(AI_ADDR_OFFSET), family === AF_INET ? 8 : 24);
  return socketAddress === undefined ? undefined : new Address(socketAddress.subarray(family === AF_INET ? 4 : 8));
}

/** Returns the name's addresses as text, one on each line. The list is not freed, since the child ends next. */
function lookUp(name: string): Buffer {
  const hints = Buffer.alloc(ADDRINFO_SIZE);
  hints.writeInt32LE(SOCK_STREAM, AI_SOCKTYPE_OFFSET);
  let pointer: Buffer = Buffer.alloc(POINTER_SIZE);
  if (cGetaddrinfo(cString(name), hints, pointer) !== 0) return Buffer.alloc(0);
  const lines: string[] = [];
  while (lines.length < MAX_ADDRESSES) {
    const entry = dereference(pointer, ADDRINFO_SIZE);
    if (entry === undefined) break;
    lines.push(addressIn(entry)?.text ?? "");
    pointer = entry.subarray(AI_NEXT_OFFSET);
  }
  return Buffer.from(lines.join("\n"));
}

/** `onDone` receives the addresses in libc's order of preference, or none and the reason. */
export function resolveName(
  loop: EventLoop,
  name: string,
  timeoutMs: number,
  onDone: (addresses: Address[], failure: string) => void,
): ChildJob {
  const onAnswer = (answer: Buffer, failure: string): void => {
    const addresses: Address[] = [];
    for (const line of decodeText(answer).split("\n")) {
      const address = parseAddress(line);
      if (address !== undefined) addresses.push(address);
    }
    const cause = failure === "" ? "neither /etc/hosts nor DNS gave an address" : failure;
    onDone(addresses, addresses.length > 0 ? "" : `look up ${name}: ${cause}`);
  };
  return startChildJob(loop, timeoutMs, () => lookUp(name), onAnswer);
}
