// Takes over what our running daemon has found and a look at the node cannot, such as a peer that does not answer.
import type { Areas } from "../../node/findings/areas.ts";
import type { FindingId } from "../../node/findings/ids.ts";
import type { Notice } from "../../node/spec/daemon-state.ts";

interface Explanation {
  readonly id: FindingId;
  readonly isProblem: boolean;
  readonly summary: string;
  readonly fix: string;
}

const UNPAUSE = "remove the Node's annotation flannelette/paused, and the file /run/flannel/paused";
const ON_THE_WIRE =
  "`flannelette status` shows who else is affected, and `flannelette probe` tries the paths from a pod";

/** With one of these, the node itself shows why its probes are lost. */
const CAUSES_OF_LOSS: readonly FindingId[] = [
  "tunnel-blocked",
  "tunnel-broken",
  "peer-broken",
  "peer-changed",
  "announcement-outdated",
  "mtu-mismatch",
];

export function isAboutProbes(id: string): boolean {
  return id === "peer-unreachable" || id === "node-isolated";
}

function explanations(): Explanation[] {
  const problem = (id: FindingId, summary: string, fix: string): Explanation => ({ id, isProblem: true, summary, fix });
  const warning = (id: FindingId, summary: string, fix: string): Explanation => ({
    id,
    isProblem: false,
    summary,
    fix,
  });
  const withheld = "flanneld is holding back a mend";
  const afterHold = `it mends this once nothing contests it; if it is paused, ${UNPAUSE}`;
  return [
    problem("sync-failed", "flanneld cannot do all of its work", "remove that cause; flanneld tries again by itself"),
    problem(
      "contested",
      "flanneld and another program undo each other",
      "find that program with `ip monitor` or `nft monitor`, and keep it off flannel's devices and rules",
    ),
    problem("peer-unreachable", "flanneld's probes do not reach a node", ON_THE_WIRE),
    problem("node-isolated", "flanneld's probes reach no node", ON_THE_WIRE),
    warning("healing-paused", "flanneld mends nothing for now", UNPAUSE),
    warning("store-unreachable", "flanneld has lost its store", "flanneld's log names the server and the cause"),
    warning("tunnel-broken", withheld, afterHold),
    warning("peer-broken", withheld, afterHold),
    warning("no-masquerade", withheld, afterHold),
    warning("forward-drop", withheld, afterHold),
  ];
}

/** Call it last: a finding that the diagnosis has made itself has the better evidence. */
export function checkDaemonNotices(areas: Areas, notices: readonly Notice[]): void {
  const own = areas.findings();
  const isLossExplained = own.of("problem").some((finding) => CAUSES_OF_LOSS.includes(finding.id));
  const { findings } = areas.get("overlay");
  for (const { id, isProblem, summary, fix } of explanations()) {
    const texts = notices.filter((notice) => notice.id === id).map((notice) => notice.text);
    if (texts.length === 0 || own.has(id) || (isAboutProbes(id) && isLossExplained)) continue;
    if (isProblem) findings.problem(id, summary, texts.join(". "), fix);
    else findings.warning(id, summary, texts.join(". "), fix);
  }
}
