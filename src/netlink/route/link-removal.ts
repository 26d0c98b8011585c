// Deleting links without waiting for the kernel's RCU grace period.
import { randomBytes } from "node:crypto";
import { ENODEV } from "../../sys/errno.ts";
import { orphansAreReaped, runDetached } from "../../sys/process.ts";
import type { Message } from "../codec.ts";
import { type Netlink, NLMSG_ERROR, watchRouting } from "../socket.ts";
import { AF_UNSPEC, RTM_DELLINK, RTMGRP_LINK } from "./abi.ts";
import { deleteGroup, deleteLink, setGroup } from "./link-requests.ts";
import { IFINFOMSG_SIZE, linkByIndex } from "./link.ts";

/** How long the child has to delete the link, before we send the request ourselves. */
const CHILD_TIMEOUT_MS = 1000;

const FIRST_SCRATCH_GROUP = 0x40000000;

export function deleteLinkIfPresent(socket: Netlink, index: number): void {
  socket.changeUnless(ENODEV, `delete link ${index}`, deleteLink(index));
}

/** Whether the event is the link's removal or the child's reply. An AF_BRIDGE removal comes while the link exists. */
function isDeletionDone(event: Message, index: number): boolean {
  if (event.type === NLMSG_ERROR) return true;
  if (event.type !== RTM_DELLINK || event.body.length < IFINFOMSG_SIZE) return false;
  return event.body.readUInt8(0) === AF_UNSPEC && event.body.readUInt32LE(4) === index;
}

function deleteThroughChild(index: number): void {
  using watch = watchRouting(RTMGRP_LINK);
  const request = deleteLink(index);
  if (!runDetached(() => void watch.send([request]))) return;
  const deadline = performance.now() + CHILD_TIMEOUT_MS;
  for (;;) {
    const events = watch.nextEvents(deadline);
    if (events === undefined || events.length === 0) return;
    for (const event of events) {
      if (isDeletionDone(event, index)) return;
    }
  }
}

/**
 * Deletes a link, and returns as soon as it is gone. The kernel blocks the sender ten times as long, for an RCU grace
 * period, so a detached child sends the request if orphans are reaped. The caller must hold no lock.
 */
export function deleteLinkPromptly(socket: Netlink, index: number): void {
  if (orphansAreReaped()) {
    deleteThroughChild(index);
    if (linkByIndex(socket, index) === undefined) return;
  }
  deleteLinkIfPresent(socket, index);
}

/**
 * Deletes any number of links with at most one wait, by moving them into a link group and deleting that. The group's
 * number is random and high, so that no other link is in it. The caller must hold no lock.
 */
export function deleteLinksPromptly(socket: Netlink, indexes: readonly number[]): void {
  if (indexes.length < 2) {
    for (const index of indexes) deleteLinkPromptly(socket, index);
    return;
  }
  const group = FIRST_SCRATCH_GROUP + (randomBytes(4).readUInt32LE(0) >>> 2);
  const operation = `delete ${indexes.length} links`;
  socket.changeAll(indexes.map((index) => ({ operation, request: setGroup(index, group), ignoredErrno: ENODEV })));
  socket.changeUnless(ENODEV, operation, deleteGroup(group));
}
