// Tells a change in the store from damage, by remembering which peers the last sync had.
import { describePeer, type Peer } from "../../overlay/peer.ts";

/** Adds the subjects of all the entries that lead to a peer. */
function addSubjects(news: string[], peer: Peer): void {
  for (const { subnet, mac, publicKey } of peer.paths) news.push(subnet.text, subnet.address.text, mac + publicKey);
}

export class PeerNews {
  #peers = new Map<string, Peer>();
  #directSubnets: readonly string[] = [];
  /** Whether the peers themselves were other than before, at the last `take`. */
  havePeersChanged = false;

  /** Returns the subjects of the entries that differ from those of the last call. */
  take(peers: readonly Peer[], directSubnets: readonly string[]): string[] {
    const news: string[] = [];
    const earlier = this.#peers;
    this.#peers = new Map<string, Peer>();
    for (const peer of peers) {
      this.#peers.set(peer.name, peer);
      const before = earlier.get(peer.name);
      if (before !== undefined && (before === peer || describePeer(before) === describePeer(peer)))
        earlier.delete(peer.name);
      else addSubjects(news, peer);
    }
    for (const peer of earlier.values()) addSubjects(news, peer);
    this.havePeersChanged = news.length > 0;

    const wereDirect = new Set<string>(this.#directSubnets);
    for (const subnet of directSubnets) if (!wereDirect.delete(subnet)) news.push(subnet);
    for (const subnet of wereDirect) news.push(subnet);
    this.#directSubnets = directSubnets;
    return news;
  }
}
