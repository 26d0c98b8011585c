// Tells whether a link has been set down and up again. The kernel keeps no such count, but it dates each address.
import { NLM_F_DUMP, Payload, Request, requireSize } from "../../netlink/codec.ts";
import { AF_INET, RT_SCOPE_LINK, RTM_GETADDR } from "../../netlink/route/abi.ts";
import type { Netlink } from "../../netlink/socket.ts";

// linux/if_addr.h
const IFADDRMSG_SIZE = 8;
const IFA_CACHEINFO = 6;
const CREATED_OFFSET = 8;

/** Dates count hundredths of a second. flanneld brings its device up well within this time of giving it its address. */
const SET_UP_WITHIN = 10;

/**
 * An IPv4 address outlasts the time in which its link is down, while the link-local IPv6 address is made anew. Returns
 * undefined if the link lacks either.
 */
export function wasSetDown(socket: Netlink, linkIndex: number): boolean | undefined {
  const dump = socket.dump("list addresses", new Request(RTM_GETADDR, NLM_F_DUMP, Buffer.alloc(IFADDRMSG_SIZE)));
  let addressedAt = -1;
  let upAt = -1;
  for (const body of dump.bodies) {
    if (requireSize(body, IFADDRMSG_SIZE).readUInt32LE(4) !== linkIndex) continue;
    const dates = new Payload(body, IFADDRMSG_SIZE).bytes(IFA_CACHEINFO);
    if (dates.length < CREATED_OFFSET + 4) continue;
    if (body.readUInt8(0) === AF_INET) addressedAt = dates.readUInt32LE(CREATED_OFFSET);
    else if (body.readUInt8(3) === RT_SCOPE_LINK) upAt = dates.readUInt32LE(CREATED_OFFSET);
  }
  return addressedAt < 0 || upAt < 0 ? undefined : upAt - addressedAt > SET_UP_WITHIN;
}
