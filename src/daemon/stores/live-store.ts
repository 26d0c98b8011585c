// A store that asks a server or a file, and what saved state has to know of it in order to stand in for it.
import { PeerTable } from "./peer-table.ts";
import { type OwnNode, Store } from "./store.ts";

export abstract class LiveStore extends Store {
  /** Whether the store has said which subnets this node has, or that it has none. */
  hasAnswered = false;
  /** Empty under etcd, and until the pod has named it. */
  nodeName = "";
  /** Under Kubernetes, it differs once the Node has been registered anew. */
  nodeUid = "";
  /** The network config without its secret, if only the store has it. */
  configText = "";

  constructor() {
    super(new PeerTable());
  }

  /** Returns a text that differs between clusters, without asking the store. Throws if a file cannot be read. */
  abstract clusterIdentity(): string;

  /** Passes on what this node had before it was restarted, as a hint. */
  remember(_earlier: OwnNode): void {}

  /** Tries the store afresh. It is away if it neither answers nor shows that it could. */
  askIfAway(onAnswer: (isAway: boolean) => void): void {
    onAnswer(false);
  }
}
