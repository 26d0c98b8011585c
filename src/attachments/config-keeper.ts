import type { Attachment } from "../cni/attachment.ts";
import type { Call, NetConf } from "../cni/call.ts";
import type { Undo } from "../cni/undo.ts";

/**
 * flannel saves the config that each pod was added with. This is how bridge and the teardown, which lie below flannel,
 * reach those configs.
 */
export interface ConfigKeeper {
  /** ADD calls it once its input has been checked, before its first change. */
  readonly save: (call: Call, undo: Undo) => void;
  /** What the owner was added with, by us or by upstream. Oldest first. */
  readonly configsOf: (owner: Attachment) => NetConf[];
  /** Whether the owner may have been given to another delegate or bridge than that of `conf`, where we do not look. */
  readonly isAttachedElsewhere: (owner: Attachment, conf: NetConf) => boolean;
  /** Drops the config of a dead owner, once everything else of it is gone. */
  readonly forget: (owner: Attachment) => void;
}

/** For bridge run by a runtime, with no flannel above it. */
export function noConfigKeeper(): ConfigKeeper {
  return {
    save: (_call, _undo) => {},
    configsOf: (_owner): NetConf[] => [],
    isAttachedElsewhere: (_owner, _conf) => false,
    forget: (_owner) => {},
  };
}
