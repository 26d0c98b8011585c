// Damages a sound cluster at random, and compares doctor's verdict on every path with real connections, and what it calls
// repairable with what repair does.
import { afterAll, expect, test } from "vitest";
import type { Flanneld } from "../../../testbed/flanneld.ts";
import { effort, SEED } from "../../support/effort.ts";
import { Random } from "../../support/random.ts";
import { SOUND_RULESETS } from "../../support/rulesets.ts";
import { expectRepairToMatchDoctor } from "./agreement.ts";
import { damagerOf } from "./damage.ts";
import { API_PORT, newRig } from "./rig.ts";

/** Each with the programs whose rules it has beside those of flanneld and the real kube-proxy. */
const CLUSTERS: [Flanneld, string[]][] = [
  [{ backend: "vxlan", dualStack: false, masquerades: true, firewall: "iptables-nft" }, ["Docker"]],
  [{ backend: "vxlan", dualStack: true, masquerades: false, firewall: "nftables" }, []],
  [{ backend: "host-gw", dualStack: true, masquerades: true, firewall: "iptables-legacy" }, ["Tailscale"]],
  [{ backend: "vxlan", dualStack: false, masquerades: false, firewall: "iptables-legacy" }, ["ufw"]],
  [{ backend: "host-gw", dualStack: false, masquerades: true, firewall: "nftables" }, ["firewalld"]],
];

const CASES_PER_CLUSTER = Number(process.env.FLANNELETTE_CASES ?? effort(6, 100));

async function soundRig(flanneld: Flanneld, programs: string[]) {
  const rig = await newRig(flanneld);
  for (const name of programs)
    SOUND_RULESETS[name](rig.one, flanneld.firewall === "iptables-legacy" ? "legacy" : "nft");
  if (programs.includes("ufw")) rig.one.sh(`iptables-legacy -A ufw-user-input -p tcp --dport ${API_PORT} -j ACCEPT`);
  if (programs.includes("firewalld"))
    rig.one.sh(`nft add rule inet firewalld filter_IN_public_allow tcp dport ${API_PORT} accept`);
  await rig.addKubernetes(flanneld.firewall);
  expect(await rig.isSound()).toBe(true);
  return { rig, damager: damagerOf(rig) };
}

const tally = { cases: 0, withCuts: 0, agreed: 0, paths: 0, pathsAgreed: 0, falseAlarms: 0, swayed: 0 };

test.for(CLUSTERS.map((cluster, position) => ({ cluster, position, name: Object.values(cluster[0]).join(" ") })))(
  "doctor calls no open path cut: $name",
  async ({ cluster, position }) => {
    const random = new Random(SEED * CLUSTERS.length + position);
    const wrongs: string[] = [];
    let { rig, damager } = await soundRig(...cluster);
    for (let done = 0; done < CASES_PER_CLUSTER;) {
      const pieces = damager.choose(random);
      if (damager.apply(pieces)) {
        const { report, results, isAnyCut, disagreements, isFalseAlarm, swayed } = await rig.compare();
        done++;
        tally.cases++;
        tally.withCuts += Number(isAnyCut);
        tally.agreed += Number(disagreements.length === 0);
        tally.paths += results.length;
        tally.pathsAgreed += results.length - disagreements.length;
        tally.falseAlarms += Number(isFalseAlarm);
        tally.swayed += Number(swayed.length > 0);
        const account = [
          `${isFalseAlarm ? "FALSE ALARM" : disagreements.length > 0 ? "DISAGREEMENT" : "AGREEMENT"} on cluster ${position}, case ${done}, after:`,
          ...pieces.map((piece) => piece.apply),
          ...disagreements.map(
            ({ name, passes, verdict }) => `  ${name}: ${passes ? "passes" : "fails"}, doctor says ${verdict}`,
          ),
          ...swayed.map(({ name, passes }) => `  ${name}: ${passes ? "passes" : "fails"} only when it is tried alone`),
          ...report.findings.map(({ severity, id, evidence }) => `  ${severity} ${id}: ${evidence}`),
        ].join("\n");
        expectRepairToMatchDoctor(rig.one, report, account);
        if (isFalseAlarm) wrongs.push(account);
        if (isFalseAlarm || disagreements.length > 0 || swayed.length > 0) console.log(account);
      }
      damager.undo(pieces);
      if (!(await rig.isSound())) ({ rig, damager } = await soundRig(...cluster));
    }
    expect(wrongs).toEqual([]);
  },
);

afterAll(() => {
  console.log(`seed ${SEED}: ${JSON.stringify(tally)}`);
  expect(tally.agreed).toBeGreaterThanOrEqual(tally.cases * 0.96);
  expect(tally.withCuts).toBeGreaterThan(tally.cases / 4);
});
