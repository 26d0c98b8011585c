// GC's list of the attachments to keep.
import { type Attachment, attachmentKey } from "./attachment.ts";
import type { NetConf } from "./call.ts";

/** The specification first used the second key. libcni sends both. */
export const VALID_ATTACHMENT_KEYS: readonly string[] = ["cni.dev/valid-attachments", "cni.dev/attachments"];

export class ValidAttachments {
  readonly list: readonly Attachment[];
  readonly #keys = new Set<string>();
  readonly #containers = new Set<string>();

  constructor(list: readonly Attachment[]) {
    this.list = list;
    for (const attachment of list) {
      this.#keys.add(attachmentKey(attachment));
      this.#containers.add(attachment.containerId);
    }
  }

  /** An owner whose interface is not known is valid if any interface of its container is. */
  includes(attachment: Attachment): boolean {
    if (attachment.ifName === "") return this.#containers.has(attachment.containerId);
    return this.#keys.has(attachmentKey(attachment));
  }
}

/**
 * Returns undefined if the runtime sent no list. Null counts as none: CRI-O sends it at each start to every config but
 * its first, so also to flannel's behind Multus, while that network's pods are running. Only [] says that nothing is
 * valid.
 */
export function validAttachments(conf: NetConf): ValidAttachments | undefined {
  const list: Attachment[] = [];
  let given = false;
  for (const key of VALID_ATTACHMENT_KEYS) {
    const field = conf.root.get(key);
    if (field.isPresent()) given = true;
    field.forEachItem((item) => {
      const containerId = item.get("containerID").string();
      const ifName = item.get("ifname").string();
      // Skipping such an entry would free a pod that the runtime meant to keep.
      if (containerId === "" || ifName === "") {
        throw item.invalid("incomplete attachment in GC's list", "give both containerID and ifname");
      }
      list.push({ network: conf.name, containerId, ifName });
    });
  }
  return given ? new ValidAttachments(list) : undefined;
}
