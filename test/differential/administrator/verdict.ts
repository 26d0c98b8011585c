// What it means for a packet to fare worse with us than with upstream.
import type { Fate } from "./agent.ts";
import type { Probe } from "./probes.ts";

/**
 * Says how our fate is worse than upstream's, or returns undefined if it is not. Healing is not worse: we may deliver what
 * upstream loses, to a server with a better claim, or with the source that it should have.
 */
export function howWorse(probe: Probe, theirs: Fate, ours: Fate): string | undefined {
  const { claims, isOwed, excused, hasAnySource, mayArriveUnanswered } = probe;
  const claimsOf = (fate: Fate) => claims.filter(({ receiver, isClosed }) => receiver === fate.receiver && !isClosed);
  const strays = (fate: Fate) => fate.receiver !== undefined && claimsOf(fate).length === 0;

  if (strays(theirs) || excused?.includes(ours.receiver!)) return undefined;
  if (mayArriveUnanswered && !ours.isAnswered) return undefined;
  if (strays(ours)) return "it reaches a server that must not get it";
  if (!isOwed || !theirs.isAnswered) return undefined;
  if (ours.receiver !== theirs.receiver && claimsOf(theirs).some((claim) => claim.restsOnGhost)) return undefined;
  if (!ours.isAnswered) return claimsOf(theirs).some((claim) => claim.mayBeEclipsed) ? undefined : "it is not answered";
  // A pod with two claims may be reached through either interface, and sees another source on each.
  const isLesser = claims.indexOf(claimsOf(ours)[0]) > claims.indexOf(claimsOf(theirs).at(-1)!);
  if (isLesser) return "it reaches a server with a lesser claim";
  if (ours.receiver !== theirs.receiver || claimsOf(ours).length > 1 || hasAnySource) return undefined;
  return [theirs.source, claimsOf(ours)[0].source].includes(ours.source) ? undefined : "its source is wrong";
}
