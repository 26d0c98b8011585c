// A tc filter that redirects all that a link receives to another link's egress, since only egress can be shaped.
import { NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, Payload, Request, requireSize } from "../codec.ts";
import type { Netlink } from "../socket.ts";
import {
  ETH_P_ALL,
  RTM_DELTFILTER,
  RTM_GETTFILTER,
  RTM_NEWTFILTER,
  TCA_ACT_KIND,
  TCA_ACT_OPTIONS,
  TCA_EGRESS_REDIR,
  TCA_KIND,
  TCA_MIRRED_PARMS,
  TCA_OPTIONS,
  TCA_U32_ACT,
  TCA_U32_CLASSID,
  TCA_U32_SEL,
  TC_ACT_STOLEN,
  TC_H_MIN_INGRESS,
  TC_U32_TERMINAL,
} from "./abi.ts";
import { INGRESS_HANDLE, ROOT_HANDLE, TCMSG_SIZE, trafficControlHeader } from "./qdisc.ts";

const TC_U32_SEL_SIZE = 16;
const TC_U32_KEY_SIZE = 16;
const TC_MIRRED_SIZE = 28;
const MIRRED_VERDICT_OFFSET = 8;
const MIRRED_DIRECTION_OFFSET = 20;
const MIRRED_TARGET_OFFSET = 24;

const FIRST_ACTION = 1;
const PRIORITY = 1;

/** The `target` of a redirect whose link has been deleted. It drops every packet. */
export const NO_TARGET = 0;

export interface Redirect {
  readonly handle: number;
  /** The filter's priority and protocol. */
  readonly info: number;
  readonly target: number;
}

/** Builds a request about an ingress filter. The parent handle fits both an ingress qdisc and a clsact qdisc. */
function filterRequest(type: number, flags: number, index: number, handle: number, info: number): Request {
  return new Request(type, flags, trafficControlHeader(index, handle, INGRESS_HANDLE + TC_H_MIN_INGRESS, info));
}

export function newRedirect(index: number, target: number): Request {
  // The selector has one key, whose empty mask matches every packet.
  const selector = Buffer.alloc(TC_U32_SEL_SIZE + TC_U32_KEY_SIZE);
  selector.writeUInt8(TC_U32_TERMINAL, 0);
  selector.writeUInt8(1, 2);
  const mirred = Buffer.alloc(TC_MIRRED_SIZE);
  mirred.writeUInt32LE(TC_ACT_STOLEN, MIRRED_VERDICT_OFFSET);
  mirred.writeUInt32LE(TCA_EGRESS_REDIR, MIRRED_DIRECTION_OFFSET);
  mirred.writeUInt32LE(target, MIRRED_TARGET_OFFSET);

  const info = (PRIORITY << 16) | (ETH_P_ALL << 8); // the protocol is in network order
  const request = filterRequest(RTM_NEWTFILTER, NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL, index, 0, info);
  request.string(TCA_KIND, "u32");
  request.nested(TCA_OPTIONS, () => {
    request.u32(TCA_U32_CLASSID, ROOT_HANDLE + 1);
    request.bytes(TCA_U32_SEL, selector);
    request.nested(TCA_U32_ACT, () => {
      request.nested(FIRST_ACTION, () => {
        request.string(TCA_ACT_KIND, "mirred");
        request.nested(TCA_ACT_OPTIONS, () => {
          request.bytes(TCA_MIRRED_PARMS, mirred);
        });
      });
    });
  });
  return request;
}

export function deleteRedirect(index: number, redirect: Redirect): Request {
  return filterRequest(RTM_DELTFILTER, NLM_F_ACK, index, redirect.handle, redirect.info);
}

function decodeRedirect(body: Buffer): Redirect | undefined {
  const attributes = new Payload(body, TCMSG_SIZE);
  if (attributes.string(TCA_KIND) !== "u32") return undefined;
  const action = attributes.nested(TCA_OPTIONS).nested(TCA_U32_ACT).nested(FIRST_ACTION);
  if (action.string(TCA_ACT_KIND) !== "mirred") return undefined;
  const mirred = requireSize(action.nested(TCA_ACT_OPTIONS).bytes(TCA_MIRRED_PARMS), TC_MIRRED_SIZE);
  if (mirred.readUInt32LE(MIRRED_DIRECTION_OFFSET) !== TCA_EGRESS_REDIR) return undefined;
  return {
    handle: body.readUInt32LE(8),
    info: body.readUInt32LE(16),
    target: mirred.readUInt32LE(MIRRED_TARGET_OFFSET),
  };
}

/** Lists a link's redirects. A link that is gone has none. */
export function listRedirects(socket: Netlink, index: number): Redirect[] {
  const redirects: Redirect[] = [];
  for (const body of socket.dump("list filters", filterRequest(RTM_GETTFILTER, NLM_F_DUMP, index, 0, 0)).bodies) {
    const redirect = decodeRedirect(body);
    if (redirect !== undefined) redirects.push(redirect);
  }
  return redirects;
}

export function redirectsTo(socket: Netlink, index: number, target: number): boolean {
  return listRedirects(socket, index).some((redirect) => redirect.target === target);
}
