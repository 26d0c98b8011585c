import type { Attachment } from "../../cni/attachment.ts";

/** Whoever runs the bridge code: flannel, in this process, or a runtime that runs us under the name bridge. */
export interface Caller {
  /** Where the operator writes bridge's options, for error messages. */
  readonly optionsPath: string;
  /** Whether the subnet is the node's only one, so that any other address on the bridge is out of date. */
  readonly ownsBridge: boolean;
  /** Whether the owner was given to another delegate or another bridge, where its pod cannot be seen. */
  readonly isAttachedElsewhere: (owner: Attachment, bridge: string) => boolean;
  /** Everything of this dead owner has been taken back. */
  readonly forget: (owner: Attachment) => void;
}

export function runtimeCaller(): Caller {
  return {
    optionsPath: "",
    ownsBridge: false,
    isAttachedElsewhere: (_owner, _bridge) => false,
    forget: (_owner) => {},
  };
}
