// Runs doctor's diagnosis in a child, for the metrics and the Node's condition. It sees what the daemon does not own, such
// as another program's rule that cuts pods off.
import { existsSync } from "node:fs";
import { VethInventory } from "../../attachments/veths/inventory.ts";
import { diagnose, NO_CLUSTER_FACTS } from "../../diagnose/diagnosis.ts";
import { networkGauges } from "../../diagnose/metrics/gauges.ts";
import { at, isTrueAt, textAt } from "../../json/members.ts";
import type { Json } from "../../json/value.ts";
import { NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { decodeNotices, type Notice } from "../../node/spec/daemon-state.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { describeContainer } from "../../node/spec/pods.ts";
import { someOf } from "../../node/wording.ts";
import type { EventLoop } from "../../sys/event-loop.ts";
import { listUnsorted, nameExists, statusIfPresent } from "../../sys/files.ts";
import { seesPluginState } from "../healing/pod-repair.ts";
import { Job } from "../job.ts";
import type { Options } from "../options.ts";
import type { WantedNode } from "../sync.ts";

const ROUTINE_MS = 60000;
/** Some problems end without an event, such as a missing file. */
const ROUTINE_WITH_PROBLEMS_MS = 5000;

interface Examination {
  readonly notices: readonly Notice[];
  /** In Prometheus's text format. */
  readonly gauges: string;
  readonly isRepairable: boolean;
  readonly seesPlugin: boolean;
}

/** In a container, the directory may be absent, or its links may lead to files that are not mounted. */
function seesPlugins(directory: string): boolean {
  return (
    nameExists(directory) &&
    listUnsorted(directory).every((name) => statusIfPresent(`${directory}/${name}`) !== undefined)
  );
}

function examineByDoctor(directories: Directories): Examination {
  const diagnosis = diagnose(directories, NO_CLUSTER_FACTS);
  const seesBinaries = seesPlugins(directories.bin);
  const notices: Notice[] = [];
  let isRepairable = false;
  for (const area of diagnosis.areas.list) {
    if (area.name === "plugins" && !seesBinaries) continue;
    for (const finding of area.findings.list) {
      notices.push({
        id: finding.id,
        text: `${finding.summary}: ${finding.evidence}`,
        isWarning: finding.severity === "warning",
      });
      if (finding.isRepairable) isRepairable = true;
    }
  }
  const gauges = networkGauges(diagnosis.censuses).flatMap((gauge) => gauge.lines());
  return { notices, gauges: `${gauges.join("\n")}\n`, isRepairable, seesPlugin: true };
}

/** Without the plugin's files, the kernel still shows which pods have an address of an earlier subnet. */
function strayPods({ config, subnets }: WantedNode): Notice[] {
  using socket = openNetlink(NETLINK_ROUTE);
  const strays: string[] = [];
  for (const { link, alias, addresses } of new VethInventory(socket, 0).ports) {
    for (const { address } of addresses) {
      if (!config.networks.some((network) => network.contains(address)) || subnets.some((own) => own.contains(address)))
        continue;
      const owner = alias?.owner;
      strays.push(`${owner === undefined ? link.name : describeContainer(owner.containerId)} (${address.text})`);
    }
  }
  const text = `pods have addresses of an earlier subnet, and must be recreated: ${someOf(strays)}`;
  return strays.length === 0 ? [] : [{ id: "stray-pods", text, isWarning: false }];
}

export interface InspectionOwner {
  /** Undefined until the node is up. */
  readonly node: () => WantedNode | undefined;
  readonly onRepairable: () => void;
  readonly onChange: () => void;
}

export class Inspection extends Job {
  /** Only what two inspections in a row have found, since the daemon may be just mending the rest. */
  notices: readonly Notice[] = [];
  gauges = "";
  /** Whether the node has had another subnet, whose pods may still run. */
  hasMoved = false;
  readonly #directories: Directories;
  readonly #owner: InspectionOwner;
  #node: WantedNode | undefined;
  /** Once the plugin's files have been seen, their absence is a finding. */
  #hasSeenPlugin = false;
  #earlierIds: readonly string[] = [];

  constructor(loop: EventLoop, options: Options, owner: InspectionOwner) {
    super(loop, { delayMs: 1500, restMs: 1500, share: 0.01, timeoutMs: options.timing.timeoutMs * 2 });
    this.#directories = options.cni;
    this.#owner = owner;
  }

  protected prepare(_isRoutine: boolean): boolean {
    this.#node = this.#owner.node();
    const isWorthwhile = this.#hasSeenPlugin || this.hasMoved || existsSync(this.#directories.conf);
    if (this.#node !== undefined && isWorthwhile) return true;
    this.repeatAfter(ROUTINE_MS);
    return false;
  }

  protected work(): string {
    if (this.#hasSeenPlugin || seesPluginState(this.#directories))
      return JSON.stringify(examineByDoctor(this.#directories));
    const node = this.#node;
    const notices: Notice[] = node !== undefined && this.hasMoved ? strayPods(node) : [];
    const examination: Examination = { notices, gauges: "", isRepairable: false, seesPlugin: false };
    return JSON.stringify(examination);
  }

  protected finish(answer: Json, failure: string): void {
    const found = decodeNotices(at(answer, "notices"));
    if (failure !== "")
      found.push({ id: "not-checked", text: `the node could not be checked: ${failure}`, isWarning: true });
    const earlierIds = this.#earlierIds;
    this.#earlierIds = found.map((notice) => notice.id);
    this.notices = found.filter((notice) => earlierIds.includes(notice.id));
    this.gauges = textAt(answer, "gauges");
    if (isTrueAt(answer, "seesPlugin")) this.#hasSeenPlugin = true;
    if (found.length === 0) this.hasMoved = false;
    this.repeatAfter(found.some((notice) => !notice.isWarning) ? ROUTINE_WITH_PROBLEMS_MS : ROUTINE_MS);
    if (this.notices.length < found.length) this.request();
    if (isTrueAt(answer, "isRepairable")) this.#owner.onRepairable();
    this.#owner.onChange();
  }
}
