// Waiting for a link to carry packets.
import { type Netlink, watchRouting } from "../socket.ts";
import { RTMGRP_LINK } from "./abi.ts";
import { isLinkRunning } from "./link.ts";

/** The kernel acts on a carrier within a second. */
const CARRIER_TIMEOUT_MS = 2500;

/** Waits until a link is running, and returns false at the timeout. It opens the event socket only if it must wait. */
export function awaitRunning(socket: Netlink, index: number, watchLinks: () => Netlink): boolean {
  const isRunning = (): boolean => isLinkRunning(socket, index);
  if (isRunning()) return true;
  using watch = watchLinks();
  return watch.waitUntil(CARRIER_TIMEOUT_MS, isRunning);
}

export function awaitHostLink(host: Netlink, index: number): boolean {
  return awaitRunning(host, index, () => watchRouting(RTMGRP_LINK));
}
