// Finding and mending what a flush, a reload or a vanished pod has done to our host ports.
import { FAMILIES } from "../../ip/address.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { hasPortLabelled, type HostPort } from "./elements.ts";
import { followUp } from "./follow-up.ts";
import { Ledger, peekAtStamp, vouchesFor } from "./ledger.ts";
import { closedToLocalnet } from "./localnet.ts";
import { noIntent, reconcile, Survey, wasReloaded } from "./reconcile.ts";
import { listRecordFiles } from "./records.ts";
import { findBrokenChain, fingerprintRules } from "./shared-rules.ts";

export interface HostPortDamage {
  /** A chain that is missing or lacks a rule. */
  readonly brokenChain: string | undefined;
  /** Ports of live pods that the kernel lacks. */
  readonly missing: readonly HostPort[];
  /** Ports in the kernel whose pods are gone, or that differ from their records. */
  readonly stale: readonly HostPort[];
  /** Ports that `reopenLocalnet` would make reachable from 127.0.0.1 again. */
  readonly closed: readonly HostPort[];
}

/** It takes no lock, so a call that is under way may show as damage. */
export function hostPortDamage(nft: Nftables, routes: Netlink): HostPortDamage {
  const survey = new Survey(nft, routes, noIntent(), wasReloaded(peekAtStamp(), fingerprintRules(nft)));
  let brokenChain: string | undefined;
  for (const family of FAMILIES) {
    if (survey.hasPorts(family)) brokenChain ??= findBrokenChain(nft, family, survey.markings(family));
  }
  const closed = closedToLocalnet(routes, [...survey.wanted.values()]);
  return { brokenChain, missing: survey.missing, stale: survey.stale, closed };
}

/** Undefined if there was nothing to do. */
function reconcileLocked(nft: Nftables, routes: Netlink, trustsStamp: boolean): Survey | undefined {
  using ledger = new Ledger();
  if (trustsStamp && vouchesFor(ledger.stamp(), fingerprintRules(nft))) return undefined;
  return reconcile(nft, routes, ledger, noIntent());
}

function restore(nft: Nftables, routes: Netlink, trustsStamp: boolean): void {
  const survey = reconcileLocked(nft, routes, trustsStamp);
  if (survey !== undefined) followUp(nft, routes, survey.missing, survey.stale);
}

/** Gives every live pod its ports back, and removes those of pods that are proven dead. */
export function restoreHostPorts(nft: Nftables, routes: Netlink): void {
  const isUsed = peekAtStamp() !== undefined || listRecordFiles().length > 0 || hasPortLabelled(nft, (_label) => true);
  if (isUsed) restore(nft, routes, false);
}

/** The same, if someone has flushed or reloaded our rules. Where no port was ever published, it opens no socket. */
export function restoreHostPortsIfDisturbed(nft: Nftables, routes: () => Netlink): void {
  const stamp = peekAtStamp();
  // The stamp is asked again under the lock: the call that holds it may be doing this very work.
  if (stamp !== undefined && !vouchesFor(stamp, fingerprintRules(nft))) restore(nft, routes(), true);
}
