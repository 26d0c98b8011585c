// The stock conflist through cnitool, with and without portmap.
import { findProgram } from "../../scripts/lib/paths.ts";
import { STOCK_CONFIG } from "../../testbed/network.ts";
import type { Call } from "../driver.ts";
import { type Findings, type Row, Timings } from "../results.ts";
import type { Rig } from "../rig.ts";
import type { Session } from "../session.ts";

const PORTMAP = { type: "portmap", capabilities: { portMappings: true } };
const HOST_PORT = { portMappings: [{ hostPort: 8080, containerPort: 80, protocol: "tcp" }] };

const VARIANTS = [
  { id: "bare", name: "without portmap", chained: [], offer: {} },
  { id: "stock", name: "stock conflist", chained: [PORTMAP], offer: {} },
  { id: "port", name: "stock conflist, one host port", chained: [PORTMAP], offer: HOST_PORT },
];

function cnitoolCall(rig: Rig, { id, chained, offer }: (typeof VARIANTS)[number]): (verb: string) => Call {
  const { name, cniVersion } = STOCK_CONFIG;
  const directory = `/etc/cni/${id}`;
  const { netns } = rig.node.pod();
  rig.node.write(`${directory}/10.conflist`, JSON.stringify({ name, cniVersion, plugins: [rig.config, ...chained] }));
  const env = { ...rig.env, NETCONFPATH: directory, CAP_ARGS: JSON.stringify(offer) };
  return (verb) => ({ argv: [findProgram("cnitool"), verb, name, netns], env });
}

/** Portmap's share is what it adds to our median. */
function withShare(row: Row, bare: Row | undefined): Row {
  if (bare === undefined || row === bare) return row;
  return {
    ...row,
    work: `${row.work} (portmap: ${Math.round(100 * (1 - bare.ours.median / row.ours.median))}% of ours)`,
  };
}

export async function chain(session: Session): Promise<Findings> {
  const rigs = await session.rigs();
  const variants = VARIANTS.map((variant) => ({ ...variant, add: new Timings(), del: new Timings() }));
  const players = variants.flatMap((variant) => rigs.map((rig) => ({ rig, variant, call: cnitoolCall(rig, variant) })));
  // A pod that stays keeps the bridge's carrier up, as on a working node.
  for (const rig of rigs) await rig.add([rig.node.pod()]);
  await session.settle();
  await session.takeTurns("turn", session.size.repeats / 4, players, async ({ rig, variant, call }) => {
    for (const verb of ["add", "del"] as const) variant[verb].add(rig.side, await rig.run([call(verb)]));
  });
  const rows = (["add", "del"] as const).flatMap((verb) => {
    const all = variants.map((each) => each[verb].row(`chain.${each.id}.${verb}`, `cnitool ${verb}, ${each.name}`));
    return all.map((row) => withShare(row, all[0]));
  });
  return { rows, targets: [] };
}
